package verbs

// #include <infiniband/verbs.h>
import "C"

// PD is a protection domain.
type PD struct{ c *C.struct_ibv_pd }

// AllocPD makes a protection domain.
func (d *Context) AllocPD() (*PD, error) {
	c, err := create("ibv_alloc_pd", func() (*C.struct_ibv_pd, error) {
		c, errno := C.ibv_alloc_pd(d.c)
		return c, errno
	})
	if err != nil {
		return nil, err
	}
	return &PD{c}, nil
}

// Close frees the domain. It fails with EBUSY while any object still uses it.
func (p *PD) Close() error {
	return destroy("ibv_dealloc_pd", &p.c, func() (C.int, error) {
		status, errno := C.ibv_dealloc_pd(p.c)
		return status, errno
	})
}
