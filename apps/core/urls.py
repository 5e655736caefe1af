from django.urls import path

from apps.core import views

urlpatterns = [
    path("jobs/", views.job_list, name="jobs"),
    path("jobs/activity/", views.activity, name="activity"),
    path("jobs/<int:pk>/progress/", views.job_progress, name="job-progress"),
    path("jobs/<int:pk>/retry/", views.retry_job, name="retry-job"),
    path("jobs/<int:pk>/cancel/", views.cancel_job, name="cancel-job"),
]
