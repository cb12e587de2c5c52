"""What a response is made of: runbooks, drivers and notifications. `roles.responder` runs them."""
