"""The Django project and the `ctqa` command."""
