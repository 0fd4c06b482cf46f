"""The bundled suites. This file only lets them be found in any kind of installation."""
