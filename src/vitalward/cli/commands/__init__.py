"""One thin module for each command or group. Each has a typer `app` and imports lazily."""
