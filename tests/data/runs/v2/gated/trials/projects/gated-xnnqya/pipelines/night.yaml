schedule: { cron: "0 0 1 1 *", catch_up: 400d }
steps:
  tell: { uses: notify.webhook, scope: run, when: always, with: { url: { secret: { env: HOOK } } } }
