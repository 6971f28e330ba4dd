"""The jobs that search settings: `pbt` and `tune`."""
