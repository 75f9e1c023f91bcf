# `make` produces ./knn and ./knn-gen. Then: ./knn IN OUT

PYTHON ?= python3
INSTALL = @"$(PYTHON)" source/tools/install.py

.PHONY: all knn run clean

all knn:
	$(INSTALL)

run:
	$(INSTALL) --example

clean:
	$(INSTALL) --clean
