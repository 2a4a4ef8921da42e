PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint docs speed

demo: .venv/examples.installed
	$(BIN)/python examples/demo.py

test: .venv/dev.installed
	$(BIN)/pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages link to files outside docs/, so the site is built from a copy that has the repository's layout.
docs: .venv/docs.installed
	rm -rf build/manual
	mkdir -p build/manual
	cp -R README.md CHANGELOG.md LICENSE docs examples build/manual
	$(BIN)/zensical build --clean --strict

speed: .venv/bench.installed
	$(BIN)/python -m benchmarks.speed "$(DATA)"

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing rag-tools[$*] into .venv; the first time takes a few minutes."
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
