#!/usr/bin/env bash
# Install Boxwise as a user would, outside the checkout and without PyTorch, and run the demo and `tile` from there.
#   tests/wheel.sh [PYTHON [WHAT]]    WHAT is anything that pip installs; by default a wheel built from this checkout
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
place=$(mktemp -d)
trap 'chmod -R u+w "$place"; rm -rf "$place"' EXIT
cd "$place"
unset PYTHONPATH NUMBA_CACHE_DIR XDG_CACHE_HOME

"${1:-python3}" -m venv venv
if [ -z "${2:-}" ]; then
  venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
fi
venv/bin/pip install --quiet --no-compile "${2:-$(echo dist/boxwise-*-py3-none-any.whl)}"

# Root ignores permissions, so files also stand where the cache's folders would be made.
find venv/lib/*/site-packages/boxwise -type d -exec touch {}/__pycache__ \;
mkdir home && touch home/.cache home/Library
chmod -R a-w venv home
export HOME=$place/home

venv/bin/python - <<'PYTHON'
import importlib.resources, importlib.util
assert importlib.util.find_spec("torch") is None
assert (importlib.resources.files("boxwise") / "py.typed").is_file()
PYTHON
venv/bin/boxwise demo -o demo.png
test -s demo.png

mkdir labels && echo '10 10 60 10 60 40 10 40 ship 0' > labels/demo.txt
venv/bin/boxwise tile demo.png labels tiles --size 256 --overlap 32
grep -rq ship tiles
