# A thin front for CMake. Each target first installs what it lacks.
BUILD ?= build
ENV = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/symtrace/python
PYTHON := $(ENV)/bin/python
ACTIVATE := . $(BUILD)/activate &&
TOOLS := symtracec symtrace-run symtrace_static

.PHONY: all demo dev test sweep pretrained census ship fuzz package wheel bench lint format clean packages
.NOTPARALLEL:

all: packages
	cmake -B $(BUILD) -G Ninja -DSYMTRACE_MINIMAL=OFF
	cmake --build $(BUILD) --target $(TOOLS)

# A new build folder gets only what the sample needs. The other targets add the rest to it.
demo: packages
	cmake -B $(BUILD) -G Ninja $$(test -e $(BUILD)/bin/symtrace-run || echo -DSYMTRACE_MINIMAL=ON)
	cmake --build $(BUILD) --target $(TOOLS)
	scripts/demo.sh $(BUILD)

dev: packages
	@scripts/install_packages.sh make pkgconf
	scripts/install_python.sh "$(ENV)"
	cmake -B $(BUILD) -G Ninja -DSYMTRACE_TESTS=ON -DSYMTRACE_PYTHON=ON -DPython_EXECUTABLE="$(PYTHON)" \
	  -DSYMTRACE_LIBTORCH="$$("$(PYTHON)" -c 'from importlib.util import find_spec; print(find_spec("torch").submodule_search_locations[0])')"
	cmake --build $(BUILD)
	@printf 'export PATH="%s:%s:$$PATH"\nexport PYTHONPATH="%s$${PYTHONPATH:+:$$PYTHONPATH}"\n' \
	  "$(abspath $(BUILD))/bin" "$(ENV)/bin" "$(abspath $(BUILD))/python" > $(BUILD)/activate

test: dev
	ctest --test-dir $(BUILD) --output-on-failure
	$(ACTIVATE) python -m pytest -n auto

# Longer than CI allows: 5,000 random programs, the pretrained models, and the sanitizers.
sweep: dev
	scripts/install_packages.sh libminizip-dev # for the build of the first release
	$(BUILD)/tests/test_runtime "[long]"
	$(ACTIVATE) python -m pytest -n auto -m "not ship and not hub" -k "slow or random_programs" --programs 5000

# `symtrace export` on a tiny random model of every architecture that transformers has for our tasks.
census: dev
	rm -rf $(BUILD)/census
	$(ACTIVATE) PYTHONPATH="tests:$$PYTHONPATH" python -m bench.census --folder $(BUILD)/census

# `symtrace export` on pretrained models of every task, against their originals. It downloads them.
pretrained: dev
	@scripts/install_packages.sh espeak-ng
	$(ACTIVATE) python -m pytest -m hub -k "not timm" --verbose
	$(ACTIVATE) vision=$$(scripts/install_vision.sh "$(ENV)" "$(ENV)-vision") && \
	  "$$vision" -m pytest -m hub -k "timm or detr" --verbose tests/end_to_end/test_hub_models.py

# The packages, a bare root, an old C library, other processors, 3 GB of weights, and Ray.
ship: dev wheel
	scripts/install_packages.sh ship
	"$(PYTHON)" -m pip install --quiet 'ray[data,serve]'
	$(ACTIVATE) python -m pytest -m ship

FUZZ_SECONDS ?= 600
fuzz: dev
	scripts/install_packages.sh fuzz
	cmake -B $(BUILD)/fuzz -G Ninja -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
	  -DSYMTRACE_FUZZERS=ON -DSYMTRACE_SANITIZE=address,undefined,fuzzer-no-link
	cmake --build $(BUILD)/fuzz --target fuzz fuzz_tokenizer
	$(ACTIVATE) cd tests && python -m fuzz.run $(abspath $(BUILD))/fuzz $(FUZZ_SECONDS)

package: all
	scripts/install_packages.sh dpkg-dev file
	cd $(BUILD) && cpack

# auditwheel only gives it the manylinux tag of this system. It is told of the libraries that the
# wheel has already, since it does not see that the tools find them for libzip.
wheel: packages
	scripts/install_python.sh "$(ENV)"
	"$(PYTHON)" -m pip install --quiet auditwheel patchelf
	rm -rf $(BUILD)/wheel
	"$(PYTHON)" -m pip wheel . --no-deps --wheel-dir $(BUILD)/wheel/plain --config-settings build-dir=$(BUILD)/for_wheel
	PATH="$(ENV)/bin:$$PATH" auditwheel repair $(BUILD)/wheel/plain/*.whl --wheel-dir $(BUILD)/wheel \
	  --exclude 'libcrypto.so*' --exclude 'libbz2.so*'

bench: dev
	"$(PYTHON)" -m pip install --quiet --requirement bench/requirements.txt
	$(BUILD)/bench/ceilings
	$(BUILD)/bench/pool
	$(ACTIVATE) for each in peers precision kernels costs large_graphs compile_scaling serving \
	  tokenizing drafts operators many_cores image_error; do \
	  PYTHONPATH=tests:$$PYTHONPATH python -m bench.$$each || exit; done
	$(BUILD)/bin/symtracec bench/two_inputs.trace -o $(BUILD)/bench/two_inputs.so --quiet
	$(BUILD)/bin/symtracec bench/checks_only.trace -o $(BUILD)/bench/checks_only.so --quiet
	$(BUILD)/bench/call_overhead $(BUILD)/bench/two_inputs.so $(BUILD)/bench/checks_only.so

lint: dev
	scripts/install_packages.sh lint
	$(ACTIVATE) scripts/lint.sh $(BUILD)

format: dev
	scripts/install_packages.sh lint
	git ls-files -z '*.cpp' '*.h' '*.hpp' '*.c' | xargs -0 clang-format -i
	$(ACTIVATE) ruff format && ruff check --fix

packages:
	@scripts/install_packages.sh build

clean:
	rm -rf $(BUILD)
