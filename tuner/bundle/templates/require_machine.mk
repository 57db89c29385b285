	@$$(CC) $$(CFLAGS) -dM -E -x c /dev/null | grep -q __${machine}__ || { \
	    echo "this bundle is for ${name}, and $$(CC) does not compile for ${machine}:" \
	        "run make on such a machine, or make CC=${machine}-linux-gnu-gcc" >&2; exit 1; }
