from unittest.mock import AsyncMock

import pytest

from haltline.model.errors import UnavailableError
from haltline_api.http.routes import evidence


async def test_a_large_export_that_cannot_be_written_is_refused_with_the_cause(tmp_path, monkeypatch):
    async def large(_store, _session, file, _redactor):
        file.write(bytes(17 * 2**20))

    monkeypatch.setattr(evidence, "export_session", large)
    services = AsyncMock()
    services.runtime.settings.data_dir = tmp_path / "gone"
    with pytest.raises(UnavailableError, match="cannot write the export in its data folder: No such file"):
        await evidence.export(services, None, "s-1")
