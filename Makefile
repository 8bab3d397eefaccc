.PHONY: native lint
native:
	.venv/bin/python -m pip install -q --no-deps --no-build-isolation -e .

lint:
	.venv/bin/python -m ruff check .
	.venv/bin/python -m ruff format --check .
	.venv/bin/python -m mypy
	.venv/bin/lint-imports
