pip-venv:
  needs: [python3]
  before: python_project
  run: |
    python3 -m venv .venv
    .venv/bin/pip install six
    .venv/bin/pip install -e .
    .venv/bin/python -c 'import shop; print(shop.TOTAL)' > total
    .venv/bin/pip uninstall -y six
  check: grep -x 42 total; gone .venv/lib/*/site-packages/six.py

pip-upgrade-target:
  needs: [python3]
  before: python3 -m pip install --no-compile --target ~/lambda/package pyasn1==0.5.1
  run: |
    python3 -m pip install --no-compile --upgrade --target ~/lambda/package pyasn1==0.6.1
    python3 -m pip cache purge
  check: grep -F 0.6.1 ~/lambda/package/pyasn1/__init__.py

pip-user:
  needs: [python3]
  before: python3 -m pip install --no-compile --user --ignore-installed pyasn1==0.5.1
  run: python3 -m pip install --no-compile --user pyasn1==0.6.1
  check: grep -F 0.6.1 ~/.local/lib/*/site-packages/pyasn1/__init__.py

uv-sync-test-build:
  needs: [uv]
  before: python_project
  run: |
    uv add --dev pytest
    uv run pytest -q --junitxml report.xml
    uv build
  check: grep 'failures="0" skipped="0" tests="1"' report.xml; test -s dist/shop-1.0-*.whl

uv-clean:
  needs: [uv]
  before: python_project; uv add pygments pyasn1; many src/shop/__pycache__ 30 pyc
  run: |
    uv remove pygments
    uv cache clean
    find . -name __pycache__ -type d -prune -exec rm -rf {} +
    rm -rf .venv
  check: gone .venv src/shop/__pycache__ ~/.cache/uv/archive-v0; test -s src/shop/__init__.py

uv-tool:
  needs: [uv]
  before: uv tool install pyflakes==3.1.0
  run: |
    uv tool install pyflakes==3.2.0
    ~/.local/bin/pyflakes --version > version
    uv tool uninstall pyflakes
  check: grep ^3.2.0 version; gone ~/.local/share/uv/tools/pyflakes
