"""Settings. Everything that a site keeps lies in the folder that CTQA_DATA_DIR names."""

import os
import secrets
import tempfile
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_data_path

PACKAGE_DIR = Path(__file__).resolve().parent
# A wheel holds templates/ and static/ inside this package, a checkout beside it.
ASSETS_DIR = PACKAGE_DIR if (PACKAGE_DIR / "templates").is_dir() else PACKAGE_DIR.parent

DATA_DIR = Path(os.environ.get("CTQA_DATA_DIR") or user_data_path("ctqa", appauthor=False))
DATA_DIR = DATA_DIR.expanduser().resolve()
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
STORE_DIR = DATA_DIR / "store"
UPLOADS_DIR = DATA_DIR / "uploads"


def _secret_key(path: Path) -> str:
    """This site's own key, made at its first start and readable by its owner alone."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(secrets.token_urlsafe(50))
        Path(draft.name).replace(path)
    return path.read_text()


SECRET_KEY = _secret_key(DATA_DIR / "secret-key")
DEBUG = False
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "ctqa_site.urls"
USE_I18N = False
TIME_ZONE = "UTC"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_filters",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "apps.accounts",
    "apps.core",
    "apps.protocols",
    "apps.scans",
    "apps.detectability",
    "apps.readers",
    "apps.doses",
    "apps.whatif",
    "apps.planning",
    "apps.audits",
    "apps.exchange",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "apps.core.middleware.protective_headers",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "apps.accounts.middleware.SignInRequired",
    "django.contrib.messages.middleware.MessageMiddleware",
    "apps.audits.trail.recording",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["django.templatetags.static", "apps.core.templatetags.ctqa"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "ctqa.sqlite3",
        "CONN_MAX_AGE": None,
        # With WAL alone, a reader that turns writer fails at once instead of waiting its turn.
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "init_command": "PRAGMA journal_mode=WAL",
        },
    }
}

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "/"
# Cookies ignore ports, so Django's own names would collide with other sites on this machine.
SESSION_COOKIE_NAME = "ctqa_session"
CSRF_COOKIE_NAME = "ctqa_csrf"
SESSION_COOKIE_AGE = 12 * 3600

STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS_DIR / "static", ("plotly", str(files("plotly") / "package_data"))]
WHITENOISE_USE_FINDERS = True

DATA_UPLOAD_MAX_NUMBER_FILES = 500  # in one request
MAX_REQUEST_BYTES = 2 * 2**30
# Above what the upload page sends at once, so its raw files never pass through the temp folder.
FILE_UPLOAD_MAX_MEMORY_SIZE = 20 * 2**20

CELERY_BROKER_URL = f"sqla+sqlite:///{quote(str(DATA_DIR / 'broker.sqlite3'))}"
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
JOB_HEARTBEAT_S = 3.0

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.accounts.authentication.HashedTokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "apps.core.paging.Paging",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.UserRateThrottle"],
    "DEFAULT_THROTTLE_RATES": {"user": "12000/min"},
    "UNICODE_JSON": False,  # an error may quote half a surrogate pair, which UTF-8 cannot hold
    "EXCEPTION_HANDLER": "apps.core.rest.explain_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "CTQA",
    "DESCRIPTION": "From phantom scans to a recommended CT dose. Intervals are [low, high] at 95%.",
    "VERSION": "1",
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {"CtdiPhantomCm": "apps.protocols.models.CTDI_PHANTOMS"},
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    # Left on, Swagger UI would send the schema's address to a validator on the internet.
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django.request": {"level": "ERROR"},
        "waitress.queue": {"level": "ERROR"},
        # pydicom quotes the header values that it dislikes, and those may name a patient.
        "pydicom": {"level": "CRITICAL"},
        "pynetdicom": {"level": "CRITICAL"},
    },
}
