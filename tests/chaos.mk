# Seeded faults against a real job, and the soak. See docs/testing.md.

CHAOS_SEEDS ?= $(shell seq 0 15)
SOAK := $(BUILD)/soak

.PHONY: chaos soak

chaos: deps-tools deps-service images
	tests/tools/isolate.sh env PYTHONPATH=tests:tests/e2e $(VENV)/bin/python -B -m chaos --jobs $(JOBS) $(BUILD)/chaos \
		$(if $(SEED),--again $(SEED),$(CHAOS_SEEDS))

soak: deps-tools deps-servers $(SOAK)/tfsup
	tests/tools/isolate.sh env SOAK_RESTARTS=1200 $(VENV)/bin/python -B -m pytest -c tests/pytest.ini --rootdir . -s \
		tests/e2e/robustness/test_soak.py

test-programs: $(SOAK)/tfsup

# With the pause after quick failures, a thousand restarts would take eight hours. This copy differs in that alone.
$(SOAK)/life_outcome.o: src/init/life_outcome.c $(BUILD)/libtfsup.a
	@mkdir -p $(@D) && sed 's/QUICK_FAILURE_MS = [0-9]*/QUICK_FAILURE_MS = 0/' $< >$(@:.o=.c)
	@! cmp -s $< $(@:.o=.c) || { echo "tests/chaos.mk: the edit no longer fits $<"; exit 1; }
	@$(COMPILE) -I$(<D) -c $(@:.o=.c) -o $@

$(SOAK)/tfsup: $(SOAK)/life_outcome.o $(call objects,$(COMMAND_SOURCES)) $(BUILD)/libtfsup.a
	@echo "ld $@"
	@$(LINK) $^ $(LIBRARIES) -o $@
