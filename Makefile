# `make` leaves the static binary at build/tfsup. docs/development.md lists the other targets.

# `make ARCH=arm64` builds for the other architecture, in build/arm64.
HOST_ARCH := $(shell dpkg --print-architecture)
ARCH := $(HOST_ARCH)
amd64.processor := x86_64
arm64.processor := aarch64
PROCESSOR := $(or $($(ARCH).processor),$(error ARCH must be amd64 or arm64, on a Debian host: it is "$(ARCH)"))
TRIPLET := $(PROCESSOR)-linux-gnu

CACHE := $(shell mkdir -p .cache && realpath .cache)
# The name follows the script's content, so that checkouts of different versions can share a cache.
SYSROOT := $(CACHE)/sysroot-$(ARCH)-$(firstword $(shell cksum images/build/sysroot.sh))

ifeq ($(ARCH),$(HOST_ARCH))
BUILD := build
CC := gcc
else
BUILD := build/$(ARCH)
BINUTILS := $(TRIPLET)-
# A cross compiler would take the headers of its own libc first, if they are installed.
CC := $(TRIPLET)-gcc -isystem $(SYSROOT)/usr/include/$(TRIPLET) -isystem $(SYSROOT)/usr/include
# Runs the programs that the build makes and then needs.
EMULATOR := qemu-$(PROCESSOR)
endif

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wconversion -Wformat=2 -Wno-format-truncation -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wundef
SOURCE_FLAGS := -std=c17 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DCURL_STATICLIB -Iinclude -I$(BUILD)/generated \
	--sysroot=$(SYSROOT) $(WARNINGS)
COMPILE = $(CC) $(SOURCE_FLAGS) -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fno-pie -ffunction-sections \
	-fdata-sections $(CFLAGS)

# See src/base/no_nss.c and src/code/charset.c.
WRAPPED := dlopen getaddrinfo gethostbyname getprotobynumber getservbyname getservbyname_r getservbyport_r nl_langinfo
LIBRARY_DIR = $(SYSROOT)/usr/lib/$(TRIPLET)
LINK = $(CC) --sysroot=$(SYSROOT) -B$(LIBRARY_DIR) -L$(LIBRARY_DIR) -static -no-pie \
	-Wl,--gc-sections,--fatal-warnings,-z,noexecstack $(WRAPPED:%=-Wl,--wrap=%) -Wl,-u,__wrap_dlopen,-u,__wrap_nl_langinfo $(LDFLAGS)
LIBRARIES := -lcurl -levent_openssl -levent_extra -levent_core -lssl -lcrypto -lcares -lseccomp -lexpat -lcjson \
	-larchive -lnettle -llzma -lbz2 -lzstd -lz -lxxhash -lm

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
MODULE_SOURCES := $(sort $(wildcard src/*/*.c src/*/*/*.c))
COMMAND_SOURCES := $(sort $(wildcard cmd/tfsup/*.c))
C_FILES := $(sort $(shell find cmd src include $(wildcard tests) -name '*.[ch]'))

.PHONY: all docs clean
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/tfsup

SYSROOT_STAMP := $(SYSROOT)/.complete
$(SYSROOT_STAMP):
	images/build/sysroot.sh $(SYSROOT) $(ARCH)

$(BUILD)/obj/%.o: %.c Makefile $(SYSROOT_STAMP)
	@mkdir -p $(@D) && echo "cc $<"
	@$(COMPILE) -MMD -MP -c $< -o $@

$(BUILD)/libtfsup.a: $(call objects,$(MODULE_SOURCES))
	@rm -f $@ && $(BINUTILS)ar qcs $@ $^

$(BUILD)/tfsup: $(call objects,$(COMMAND_SOURCES)) $(BUILD)/libtfsup.a
	@echo "ld $@"
	@$(LINK) $^ $(LIBRARIES) -Wl,-Map=$@.map -o $@

as_characters = od -An -v -tx1 $(1) | sed "s/ \(..\)/'\\\\x\1',/g"

# The page's files become arrays of bytes, each with the hash by which its Content-Security-Policy allows it.
PAGE_FILES := $(addprefix src/health/page.,html css js)

$(BUILD)/generated/page.inc: $(PAGE_FILES) Makefile
	@mkdir -p $(@D)
	@set -e; for file in $(PAGE_FILES); do \
		echo "static const char page_$${file##*.}[] = {"; \
		$(call as_characters,$$file); \
		echo "0};"; \
		hash=$$(sha256sum <$$file | cut -c1-64 | tr a-f A-F | basenc --decode --base16 | base64); \
		echo "#define PAGE_HASH_$${file##*.} \"'sha256-$$hash'\""; \
	done >$@

$(call objects,src/health/page.c): $(BUILD)/generated/page.inc

# The Python hook's files become the rows of a table: a name and a text.
HOOK_FILES := $(sort $(wildcard src/trainer/hook/*.py))

$(BUILD)/generated/python_hook.inc: $(HOOK_FILES) Makefile
	@mkdir -p $(@D)
	@set -e; for file in $(HOOK_FILES); do \
		echo "{\"$${file##*/}\", (const char[]){"; \
		$(call as_characters,$$file); \
		echo "0}},"; \
	done >$@

$(call objects,src/trainer/python_hook.c): $(BUILD)/generated/python_hook.inc

# The default system-call filter is compiled during the build. Its generator is a program for the target, so a cross
# build runs it under an emulator.
$(BUILD)/default-filter: $(call objects,cmd/default-filter/main.c src/sandbox/rules.c $(wildcard src/base/*.c))
	@echo "ld $@"
	@$(LINK) $^ $(LIBRARIES) -o $@

$(BUILD)/generated/default_filter.inc: $(BUILD)/default-filter
	@mkdir -p $(@D)
	@$(EMULATOR) $< >$@

$(call objects,src/sandbox/filter.c): $(BUILD)/generated/default_filter.inc

# Prints the options' reference, the man page and the completions.
$(BUILD)/tfsup-docs: $(call objects,cmd/tfsup-docs/main.c) $(BUILD)/libtfsup.a
	@echo "ld $@"
	@$(LINK) $^ $(LIBRARIES) -o $@

docs: $(BUILD)/tfsup-docs
	@{ sed '/^<!-- generated/q' docs/options.md && $<; } >$(BUILD)/options.md
	@mv $(BUILD)/options.md docs/options.md

clean:
	rm -rf $(BUILD)

include src/gpu/gpu.mk
# The top-level Dockerfile builds without these. Each may use what those before it define.
-include images/images.mk tests/programs.mk tests/sim.mk tests/instrumented.mk tests/tests.mk

-include $(patsubst %.c,$(BUILD)/obj/%.d,$(filter %.c,$(C_FILES)))
