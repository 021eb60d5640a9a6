"""What-if replay."""

from tailwatch import api
from tailwatch.client.connection import Connection

TIMEOUT_S = 300


class WhatIfs(Connection):
    def whatif(self, request: api.WhatIfRequest) -> api.WhatIf:
        body = request.model_dump(mode="json")
        return self._call(api.WhatIf, "/whatif", body=body, timeout_s=TIMEOUT_S)
