"""How jobs and studies move from submitted to ended, shared by the API and the workers."""
