"""Requests that must succeed, through a subclass's `http` client."""


class Caller:
    epochs = 2

    def get(self, path, **params):
        return self.http.get(path, params=params or None).raise_for_status().json()

    def post(self, path, body=None):
        response = self.http.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def submit(self, **fields):
        body = {"dataset": "mnist-mini", "optimizer": "adam", "epochs": self.epochs} | fields
        return self.post("/jobs", body)["id"]
