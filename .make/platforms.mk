# The suite with another libc, and on other processors under qemu-user, from Debian's packages.
# Each platform is built in a folder of its own. GOAL= makes something else than `test` for each.

PLATFORMS ?= musl aarch64 armhf s390x
GOAL = test

# $(call emulated,GNU triplet,qemu's name,Debian's name)
emulated = CC=$(1)-gcc AR=$(1)-ar EMULATOR=qemu-$(2) QEMU_LD_PREFIX=/usr/$(1) \
           PACKAGES='qemu-user gcc-$(1) libc6-dev-$(3)-cross'

PLATFORM_musl = CC=musl-gcc PACKAGES=musl-tools
PLATFORM_aarch64 = $(call emulated,aarch64-linux-gnu,aarch64,arm64)
PLATFORM_armhf = $(call emulated,arm-linux-gnueabihf,arm,armhf)
PLATFORM_s390x = $(call emulated,s390x-linux-gnu,s390x,s390x)

define test_platform
	@$(if $(PLATFORM_$(1)),echo '== $(1)',$(error There is no platform '$(1)'))
	@$(MAKE) $(PLATFORM_$(1)) packages
	@$(MAKE) $(PLATFORM_$(1)) BUILD=$(BUILD)/$(1) CMOCKA_FROM=source $(GOAL)

endef

.PHONY: platforms packages

platforms:
	+$(foreach platform,$(PLATFORMS),$(call test_platform,$(platform)))

packages:
	@.make/get-packages $(PACKAGES)
