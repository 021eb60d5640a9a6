import sys

import msgspec
from mosec import Server, Worker
from shared import SETTING, decode, load


class Digits(Worker):
    def __init__(self):
        super().__init__()
        self.predict = load()

    def deserialize(self, data):
        return decode(data).inputs[0].data

    def forward(self, data):
        return self.predict(data) if SETTING["batch"] > 1 else self.predict([data])[0]

    def serialize(self, data):
        return msgspec.json.encode(data)


if __name__ == "__main__":
    flags = {
        "address": "127.0.0.1",
        "port": SETTING["port"],
        "log-level": "error",
        "capacity": SETTING.get("queue", 4096),
        "timeout": SETTING.get("timeout_ms", 3000),
    }
    sys.argv[1:] = [f"--{name}={value}" for name, value in flags.items()]
    server = Server()
    server.append_worker(
        Digits, max_batch_size=SETTING["batch"], max_wait_time=SETTING.get("wait_ms", 1), timeout=5
    )
    server.run()
