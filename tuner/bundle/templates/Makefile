# The kernels rely on MODEL_FLAGS: keep them, and never add -ffast-math.
MODEL_FLAGS = ${flags}

libmodel.so: model.c $$(wildcard *.h)
${require_machine}	$$(CC) $$(CFLAGS) $$(MODEL_FLAGS) -fPIC -shared -o $$@ model.c -lm

.PHONY: clean
clean:
	rm -f libmodel.so
