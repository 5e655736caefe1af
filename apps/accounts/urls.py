from django.contrib.auth.views import LogoutView
from django.urls import path

from apps.accounts import views

urlpatterns = [
    path("first-user/", views.first_user, name="first-user"),
    path("sign-in/", views.SignIn.as_view(), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("account/", views.account, name="account"),
    path("account/password/", views.ChangePassword.as_view(), name="password"),
    path("account/tokens/<int:pk>/revoke/", views.revoke_token, name="revoke-token"),
    path("users/", views.users, name="users"),
    path("users/<int:pk>/switch/", views.switch_user, name="switch-user"),
    path("users/<int:pk>/role/", views.set_role, name="set-role"),
]
