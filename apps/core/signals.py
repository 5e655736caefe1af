from django.dispatch import Signal

# Sent by `ctqa serve` once the database is ready. Arguments: demo (bool).
site_starting = Signal()
