# The forms in which the binary ships: an installation, the wheel, a release and container images.
# See docs/install.md, docs/python.md and docs/images.md.

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^.define TFSUP_VERSION "\(.*\)"/\1/p' include/tfsup/base/version.h)
DIST := build/dist
BASE_IMAGE ?= debian:trixie-slim

.PHONY: install uninstall wheel release other-release packages dist images image-cuda image-frameworks

# What an installation holds, below its prefix. The .deb, the wheel and the image all take their files from here.
STAGE := $(BUILD)/stage
GENERATED_TEXTS := share/man/man1/tfsup.1 share/bash-completion/completions/tfsup share/zsh/site-functions/_tfsup \
	share/fish/vendor_completions.d/tfsup.fish
INSTALLED := bin/tfsup $(GENERATED_TEXTS) $(addprefix share/doc/tfsup/,LICENSE NOTICES sbom.cdx.json)

$(BUILD)/linked.txt: $(BUILD)/tfsup images/dist/linked.sh images/dist/licences.txt
	@images/dist/linked.sh $<.map $(SYSROOT) >$@

$(STAGE)/.built: $(BUILD)/tfsup $(BUILD)/tfsup-docs $(BUILD)/linked.txt LICENSE images/images.mk \
		images/dist/notices.sh images/dist/sbom.sh
	@rm -rf $(@D) && mkdir -p $(addprefix $(@D)/,$(sort $(dir $(INSTALLED))))
	@$(BINUTILS)strip $< -o $(@D)/bin/tfsup
	@set -e; set -- $(GENERATED_TEXTS); for format in man bash zsh fish; do \
		$(EMULATOR) $(BUILD)/tfsup-docs $$format >$(@D)/$$1; shift; \
	done
	@cp LICENSE $(@D)/share/doc/tfsup/
	@images/dist/notices.sh $(BUILD)/linked.txt $(SYSROOT) $(VERSION) $(ARCH) >$(@D)/share/doc/tfsup/NOTICES
	@images/dist/sbom.sh $(BUILD)/linked.txt $(@D)/bin/tfsup $(VERSION) $(ARCH) >$(@D)/share/doc/tfsup/sbom.cdx.json
	@chmod -R u=rwX,go=rX $(@D) && touch $@

# So that `sudo make install` leaves no file of root's in the checkout.
all: $(STAGE)/.built

# As a variable of the shell, so that any name will do.
install uninstall: export DESTINATION = $(DESTDIR)$(PREFIX)

install: $(STAGE)/.built
	@set -e; for file in $(INSTALLED); do \
		install -v -D -m $$(stat -c %a $(STAGE)/$$file) $(STAGE)/$$file "$$DESTINATION/$$file"; \
	done

uninstall:
	@set -e; for file in $(INSTALLED); do rm -v -f "$$DESTINATION/$$file"; done

# The Python package, with the binary in it.
WHEEL_SOURCES := $(shell find src/python -type f -not -path '*/__pycache__/*')

wheel: $(BUILD)/wheel/.built

$(BUILD)/wheel/.built: $(STAGE)/.built $(WHEEL_SOURCES) | deps-wheel
	@rm -rf $(@D)
	@cd src/python && WHEEL_PREFIX=$(abspath $(<D)) $(VENV)/bin/python -B -m hatchling build -t wheel -d $(abspath $(@D))
	@touch $@

# One architecture's files.
RELEASE := $(BUILD)/release
RELEASE_NAME := $(RELEASE)/tfsup-$(VERSION)-linux-$(ARCH)

release: $(RELEASE)/.built
	@:

$(RELEASE)/.built: $(STAGE)/.built $(BUILD)/wheel/.built $(addprefix images/dist/,deb.sh image.sh relink-kit.sh)
	@rm -rf $(@D) && mkdir $(@D) && echo "packing for $(ARCH)"
	@cp $(STAGE)/bin/tfsup $(RELEASE_NAME)
	@cp $(STAGE)/share/doc/tfsup/NOTICES $(RELEASE_NAME).notices.txt
	@cp $(STAGE)/share/doc/tfsup/sbom.cdx.json $(RELEASE_NAME).cdx.json
	@cp $(BUILD)/wheel/*.whl $(@D)
	@images/dist/deb.sh $(STAGE) $(BUILD)/linked.txt $(VERSION) $(ARCH) $(@D)
	@images/dist/image.sh $(STAGE) $(VERSION) $(ARCH) $(RELEASE_NAME).image.tar.gz
	@STRIP=$(BINUTILS)strip FLAGS='$(filter-out $(CC),$(LINK))' LIBRARIES='$(LIBRARIES)' \
		images/dist/relink-kit.sh $(RELEASE_NAME).relink.tar.gz $(STAGE) $(SYSROOT) $(BUILD)/tfsup.map \
		$(call objects,$(COMMAND_SOURCES)) $(BUILD)/libtfsup.a
	@touch $@

OTHER_ARCH := $(filter-out $(ARCH),amd64 arm64)
OTHER_BUILD := $(if $(filter $(OTHER_ARCH),$(HOST_ARCH)),build,build/$(OTHER_ARCH))
CHECKSUMS = cd $(DIST) && rm -f SHA256SUMS && sums=$$(find * -type f | LC_ALL=C sort | xargs sha256sum) \
	&& echo "$$sums" >SHA256SUMS

other-release: | deps-wheel
	@$(MAKE) --no-print-directory ARCH=$(OTHER_ARCH) release

packages: release other-release
	@rm -rf $(DIST) && mkdir $(DIST)
	@cp -l $(RELEASE)/* $(OTHER_BUILD)/release/* $(DIST)
	@cp LICENSE $(addprefix $(STAGE)/,$(GENERATED_TEXTS)) $(DIST) && mv $(DIST)/tfsup $(DIST)/tfsup.bash
	@$(CHECKSUMS)

dist: packages
	@images/dist/sources.sh $(DIST)/sources $(BUILD)/linked.txt $(OTHER_BUILD)/linked.txt
	@$(CHECKSUMS)
	@echo "the release is in $(DIST)"

BUILD_IMAGES = images/build/build-images.sh $(BUILD)/tfsup $(CACHE) $(BUILD)/images '$(BASE_IMAGE)'

images: all deps-servers deps-docker
	@$(BUILD_IMAGES)

image-frameworks: images
	@$(BUILD_IMAGES) frameworks

image-cuda: images
	docker build --force-rm --tag tfsup-tensorflow-cuda --build-arg TENSORFLOW=$$(cat $(BUILD)/images/tfsup-tensorflow.id) images/cuda
