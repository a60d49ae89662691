# make          for a GPU
# make ON=sim   for the simulator

ON ?= gpu
NVCC ?= nvcc
ARCH ?= sm_80

ifeq ($(ON),sim)
PACKAGE = spgen-sim
KERNEL_CC = $(CC)
else
PACKAGE = spgen
KERNEL_CC = $(NVCC) -arch=$(ARCH)
endif

SPGEN := $(shell pkg-config --variable=spgen $(PACKAGE))
KERNEL_FLAGS := $(shell pkg-config --variable=kernel_flags $(PACKAGE))
CPPFLAGS += $(shell pkg-config --cflags $(PACKAGE))
LDLIBS += $(shell pkg-config --libs $(PACKAGE))

main: main.o blur.o

main.o: blur.h

blur.o: blur.cu
	$(KERNEL_CC) $(KERNEL_FLAGS) $(CPPFLAGS) -c $< -o $@

# spgen leaves an unchanged file alone, so make needs the touch to see that the rule is done.
%.cu %.h: %.yaml
	$(SPGEN) $< -o . --depfile $*.d
	touch $*.cu $*.h

-include blur.d

.PHONY: clean
clean:
	$(RM) main main.o blur.o blur.cu blur.h blur.d
