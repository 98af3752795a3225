"""The routes that other services' clients call."""
