#define KERNEL(name) __kernel void name

#if SALT > 1
uint salted(void) { return SALT * get_global_size(0); }
#else
uint salted(void) { return SALT; }
#endif
