from django.urls import path

from apps.planning import views

urlpatterns = [
    path("planning/", views.plan_list, name="planning"),
    *(
        path(f"planning/{name}", views.example_file, {"name": name}, name=name)
        for name in ("simulated-depth.png", "simulated-camera.json")
    ),
    path("planning/plans/<int:pk>/", views.plan_page, name="plan"),
    path("planning/plans/<int:pk>/delete/", views.delete_plan, name="delete-plan"),
    path("planning/plans/<int:pk>/pair/", views.pair_plan, name="pair-plan"),
    path("planning/replays/", views.replay_list, name="replays"),
    path("planning/replays/exam/<int:pk>/", views.replay_page, name="exam-replay"),
    path("planning/weights/", views.weights_list, name="planning-weights"),
    path("planning/weights/<int:pk>/", views.weights_file, name="planning-weights-file"),
]
