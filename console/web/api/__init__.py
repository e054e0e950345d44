"""The JSON API and the monitoring endpoints."""

from console.web.api import openapi

API_ROUTERS = (*openapi.DOCUMENTED_ROUTERS, openapi.router)
