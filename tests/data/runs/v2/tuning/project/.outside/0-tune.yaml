{
  "config": {
    "study": {
      "start": {
        "levels": [
          0
        ]
      },
      "knobs": [
        {
          "key": "batch",
          "values": [
            {
              "text": "1",
              "value": 1
            },
            {
              "text": "2",
              "value": 2
            },
            {
              "text": "3",
              "value": 3
            },
            {
              "text": "4",
              "value": 4
            }
          ],
          "ordered": true
        }
      ],
      "objective": {
        "maximize": "output_tokens_per_s"
      },
      "requirements": [
        {
          "metric": "tpot_ms.p99",
          "limit": 30.0,
          "is_max": true
        }
      ],
      "budget": {
        "trials": null,
        "gpu_hours": null
      },
      "parallel": 1,
      "out": "presets.d/tuned.yaml",
      "subject": {
        "request": {
          "pipeline": "scripted",
          "presets": [],
          "sets": [],
          "overrides": [],
          "axes": [],
          "jobs": [],
          "cells": [],
          "rehearsal": false,
          "trial": true,
          "parallel": null,
          "fail_fast": false,
          "will_run": false,
          "runs_elsewhere": false
        },
        "example": [
          "batch=1"
        ],
        "fingerprint": "b16507f2",
        "benchmarks": [],
        "pinned": false
      }
    }
  },
  "steps": {
    "tune": {
      "uses": "study.tune",
      "scope": "run",
      "with": "{{ study }}"
    },
    "report": {
      "uses": "report.html",
      "scope": "run",
      "when": "always",
      "needs": [
        "tune"
      ]
    }
  }
}
