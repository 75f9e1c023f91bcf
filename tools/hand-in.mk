# `make` produces ./knn, ./knn-gen and the other programs. Then: ./knn IN OUT
# `make report` and `make gpu-check` put this machine's figures into report.md.

PYTHON ?= python3
INSTALL = @"$(PYTHON)" source/tools/install.py

.PHONY: all knn run report gpu-check clean

all knn:
	$(INSTALL)

run:
	$(INSTALL) --example

report:
	$(INSTALL) --extra plot --borrow --module bench.report $(ARGS)

gpu-check:
	$(INSTALL) --extra check --borrow --module bench.gpu_check $(ARGS)

clean:
	$(INSTALL) --clean
