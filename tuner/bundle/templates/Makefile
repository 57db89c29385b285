# The kernels rely on MODEL_FLAGS: keep them, and never add -ffast-math.
MODEL_FLAGS = ${flags}

libmodel.so: model.c $$(wildcard *.h)
${require_machine}	$$(CC) $$(CFLAGS) $$(MODEL_FLAGS) -fPIC -shared -o $$@ model.c -lm
	@{ sha256sum $$@ || shasum -a 256 $$@; } > .made.sha256 2> /dev/null || true # lets a later export replace it

example: example.c libmodel.so
${require_machine}	$$(CC) $$(CFLAGS) -o $$@ example.c -L. -lmodel -Wl,-rpath,'$$$$ORIGIN'

.PHONY: clean
clean:
	rm -f libmodel.so .made.sha256 example
