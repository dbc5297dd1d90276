# A config with every section that a user may bring along.
provider: ollama
ollama:
  baseUrl: http://127.0.0.1:9 # the desk machine
  model: small
workspace: { defaultRoot: ~/code, allowDangerousOps: false }
ui: { theme: light, terminalBell: false, checkForUpdates: false }
agent: { maxIterations: 40, enableRequestQueue: false, debug: false }
permissions:
  mode: interactive
  # Nothing goes out.
  denyList:
    - "run_command:git push *"
  rememberSession: false
network: { maxRetries: 2, timeout: 9000, retryDelay: 200 }
telemetry: { enabled: false, companySecret: hush-1 }
auth: { token: hush-2, refreshToken: hush-3 }
api: { baseUrl: "https://api.example.test", companySecret: hush-4 }
communitySkills: { autoUpdate: false }
share: { enabled: false }
sync: { enabled: false }
chrome: { extensionId: "" }
externalAgents: { enabled: false, paths: [] }
hooks: { onComplete: ~/bin/chime }
mcp:
  servers:
    db: { command: db-server, args: [--token, hush-5], env: { DB: hush-6 } }
providers:
  work: { baseUrl: "https://llm.example.test/v1?key=hush-7", apiKey: hush-8, apiKeyEnv: WORK_KEY, maxTokens: 900 }
