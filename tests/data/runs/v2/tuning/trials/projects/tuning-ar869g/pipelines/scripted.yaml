config: { batch: 1, regression: {} }
steps:
  bench:
    uses: exec
    with:
      env: { BATCH: "{{ batch }}" }
      run: |
        test "${ENGINE_RUN_ID##*-}" != "${STALL:-}" || sleep 60
        ms=$((10 * BATCH))
        tpot="{\"mean\": $ms, \"min\": 1, \"p50\": $ms, \"p90\": $ms, \"p95\": $ms, \"p99\": $ms, \"max\": $ms, \"std_dev\": 0.1}"
        cat > "$ENGINE_OUTPUT" <<END
        {"result": {"version": 1, "tool": "script", "simulated": true, "labels": {"model": "m"}, "points": [{
          "load": {"kind": "concurrency", "value": 8}, "started_at": "2026-01-01T00:00:00Z", "ended_at": "2026-01-01T00:05:00Z",
          "requests": {"ok": 2000, "failed": 0, "cut_off": 0}, "output_tokens_per_s": $((100 * BATCH)), "tpot_ms": $tpot, "metrics": {}, "flags": []}]}}
        END
  gate:
    uses: check.regression
    scope: run
    if: "{{ regression.baseline is defined }}"
    needs: [bench]
    with: { regression: "{{ regression }}" }
