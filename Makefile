PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
EXPORT ?= .venv-export
DETR := facebook/detr-resnet-50

.PHONY: install export-tools demo demo-people test lint

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/activesearch-sim demo

# torch is needed only to convert a model, so it gets an environment of its own, which can then be deleted.
export-tools: $(EXPORT)/.installed

$(EXPORT)/.installed:
	$(PYTHON) -m venv $(EXPORT)
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["export"], sep="\n")' > $(EXPORT)/requirements.txt
	$(EXPORT)/bin/pip install --no-compile --requirement $(EXPORT)/requirements.txt
	touch $@

# torch is fetched only if DETR is not prepared yet and PYTHON has no torch of its own.
demo-people: install
	@test -e "$${IMAGE}" || { echo 'name a picture that exists: make demo-people IMAGE=photo.jpg' >&2; exit 2; }
	@$(BIN)/activesearch models $(DETR) --python $(PYTHON) 2>/dev/null \
	  || { $(MAKE) export-tools && $(BIN)/activesearch models $(DETR) --python $(EXPORT)/bin/python; }
	$(BIN)/activesearch-sim "$${IMAGE}" --recognizer detector --target person --max-looks 30

test: install
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "not realtime"
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m realtime

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
