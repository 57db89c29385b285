services:
  fusetune:
    build: .
    init: true
    restart: unless-stopped
    ports:
      # The service has no authentication, so only this machine may reach it.
      - "127.0.0.1:8000:8000"
    volumes:
      - data:/data
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 30s
      start_period: 30s

volumes:
  data:
