from django.urls import path

from apps.exchange import views

urlpatterns = [
    path("audit/connections/", views.connections, name="connections"),
    path("audit/connections/node/", views.set_node, name="node"),
    path("audit/connections/senders/", views.add_sender, name="senders"),
    path("audit/connections/senders/<int:pk>/delete/", views.delete_sender, name="delete-sender"),
    path("audit/connections/identity/", views.set_identity, name="identity"),
    path("audit/connections/new/<way>/", views.new_destination, name="new-destination"),
    path("audit/connections/<int:pk>/", views.destination_page, name="destination"),
    path("audit/connections/<int:pk>/delete/", views.delete_destination, name="delete-destination"),
    path("audit/deliveries/", views.delivery_list, name="deliveries"),
    path("audit/deliveries/<int:pk>/retry/", views.retry_deliveries, name="retry-deliveries"),
]
