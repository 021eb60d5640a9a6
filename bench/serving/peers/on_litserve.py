import litserve
from shared import SETTING, load


class Digits(litserve.LitAPI):
    def setup(self, device):
        self.model = load()

    def decode_request(self, request):
        return request["inputs"][0]["data"]

    def predict(self, rows):
        return self.model(rows) if SETTING["batch"] > 1 else self.model([rows])[0]


if __name__ == "__main__":
    api = Digits(max_batch_size=SETTING["batch"], batch_timeout=SETTING.get("wait_ms", 0) / 1000)
    server = litserve.LitServer(
        api, accelerator="cpu", timeout=SETTING.get("timeout_ms", 3000) / 1000, fast_queue=True
    )
    server.run(
        host="127.0.0.1",
        port=SETTING["port"],
        log_level="error",
        generate_client_file=False,
        # It has no queue limit of its own; this is uvicorn's, on connections.
        limit_concurrency=SETTING.get("queue"),
    )
