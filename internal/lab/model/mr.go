package model

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"verbstress/verbs/ibv"
)

// mr is a memory region. Its one key is both its lkey and its rkey.
type mr struct {
	resource
	regMRCommand
	domain *pd
	key    uint32
	// pinnedForWriting is what the kernel looks at before it lets a region gain the right to be written.
	pinnedForWriting bool
	// dmaBuf is the file in which the region lies from Start. It is nil for one in the program's memory.
	dmaBuf *memory
}

// segment is a piece of a buffer. It is either inline, or in the region with this key.
type segment struct {
	address     uint64
	length, key uint32
	inline      []byte
}

func regMR(c *call) error {
	r := &mr{regMRCommand: decode[regMRCommand](c.in)}
	r.pages = pagesOf(r.Start, r.Length)
	if err := c.addRegion(r, &c.memory); err != nil {
		return err
	}
	c.words(r.handle, r.key, r.key)
	return nil
}

// reregMR gives the region a new key only with new memory, as mlx5 may.
func reregMR(c *call) error {
	const (
		changeTranslation = 1 << iota
		changePD
		changeAccess
	)
	command := decode[reregMRCommand](c.in)
	old, found := find[*mr](c, command.Handle)
	if !found || command.Changes == 0 || old.dmaBuf != nil {
		return unix.EINVAL
	}
	r, sameMemory := &mr{regMRCommand: old.regMRCommand}, command.Changes&changeTranslation == 0
	if !sameMemory {
		r.Start, r.Length, r.IOVA = command.Start, command.Length, command.IOVA
	}
	if command.Changes&changePD != 0 {
		r.PD = command.PD
	}
	if command.Changes&changeAccess != 0 {
		r.Access = command.Access
	}
	if sameMemory {
		if r.pinnedForWriting = old.pinnedForWriting; r.writes() && !r.pinnedForWriting {
			return unix.EACCES
		}
	}
	r.pages = pagesOf(r.Start, r.Length)
	if err := c.addRegion(r, &c.memory); err != nil {
		return err
	}
	c.remove(old)
	delete(c.objects, r.handle)
	r.handle, c.objects[old.handle] = old.handle, r
	if sameMemory {
		delete(c.device.regions, r.key)
		r.key, c.device.regions[old.key] = old.key, r
	}
	c.words(r.key, r.key)
	return nil
}

func (r *mr) writes() bool {
	const stores = ibv.AccessLocalWrite | ibv.AccessRemoteWrite | ibv.AccessRemoteAtomic | ibv.AccessBindWindow
	return ibv.Access(r.Access)&stores != 0
}

// regDMABufMR takes any file that can be read and written at an offset for a dma-buf.
func regDMABufMR(c *call) error {
	const (
		attrHandle = iota
		attrPD
		attrOffset
		attrLength
		attrIOVA
		attrFD
		attrAccess
		attrLKey
		attrRKey
	)
	value := func(id uint16) uint64 { return c.attribute(id).Data }
	theirs := fmt.Sprintf("/proc/%d/fd/%d", c.pid, decode[int32](c.input(attrFD)))
	fd, err := unix.Open(theirs, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return unix.EBADF
	}
	r := &mr{dmaBuf: &memory{fd: fd}, regMRCommand: regMRCommand{
		Start: value(attrOffset), Length: value(attrLength), IOVA: value(attrIOVA), PD: uint32(value(attrPD)),
		Access: decode[uint32](c.input(attrAccess)),
	}}
	if err := c.addRegion(r, r.dmaBuf); err != nil {
		_ = unix.Close(fd)
		return err
	}
	c.outputHandle(attrHandle, r.handle)
	c.output(attrLKey, encode(r.key))
	c.output(attrRKey, encode(r.key))
	return nil
}

func (c *call) addRegion(r *mr, in *memory) error {
	const (
		knownAccess = 0xff | 0x3ff<<20 // The high bits are hints, such as relaxed ordering.
		remoteStore = ibv.AccessRemoteWrite | ibv.AccessRemoteAtomic
	)
	domain, found := find[*pd](c, r.PD)
	access := ibv.Access(r.Access)
	var probe [1]byte
	switch {
	case !found, r.Start%pageSize != r.IOVA%pageSize, access&^knownAccess != 0,
		access&remoteStore != 0 && access&ibv.AccessLocalWrite == 0:
		return unix.EINVAL
	case access&ibv.AccessOnDemand != 0:
		return unix.EOPNOTSUPP
	case r.Length == 0, r.Start+r.Length < r.Start:
		return unix.EINVAL
	case !in.read(r.Start, probe[:]), !in.read(r.Start+r.Length-1, probe[:]):
		return unix.EFAULT
	}
	r.domain, r.pinnedForWriting = domain, r.pinnedForWriting || r.writes()
	if err := c.add(r, kindMR, c.device.limits.MaxMR, &domain.resource); err != nil {
		return err
	}
	// A key is an index and a byte that changes with each use. None is as small as the libraries' "no key".
	for d := c.device; r.key < 1<<16 || d.regions[r.key] != nil; d.keysGiven++ {
		r.key = (d.keysGiven+1<<8)<<8 | d.keysGiven*7&0xff
	}
	c.device.regions[r.key] = r
	return nil
}

func (r *mr) release() []uint32 {
	delete(r.device.regions, r.key)
	if r.dmaBuf != nil {
		_ = unix.Close(r.dmaBuf.fd)
	}
	return nil
}

// translate gives a segment's place, if its key grants this access to all of it.
func (d *pd) translate(s segment, need ibv.Access) (in *memory, address uint64, ok bool) {
	r := d.device.regions[s.key]
	if r == nil || r.domain != d || ibv.Access(r.Access)&need != need {
		return &d.memory, 0, false
	}
	offset := s.address - r.IOVA
	return cmp.Or(r.dmaBuf, &d.memory), r.Start + offset, offset <= r.Length && uint64(s.length) <= r.Length-offset
}

// gather fills data from a buffer, starting at offset. It reports whether the keys allowed that.
func (d *pd) gather(buffer []segment, offset uint32, data []byte) bool {
	return eachPiece(buffer, offset, data, func(s segment, skip uint32, piece []byte) bool {
		if s.inline != nil {
			copy(piece, s.inline[skip:])
			return true
		}
		in, address, ok := d.translate(s, 0)
		return ok && in.read(address+uint64(skip), piece)
	})
}

// scatter is the reverse of gather.
func (d *pd) scatter(buffer []segment, offset uint32, data []byte) bool {
	return eachPiece(buffer, offset, data, func(s segment, skip uint32, piece []byte) bool {
		in, address, ok := d.translate(s, ibv.AccessLocalWrite)
		if ok {
			in.write(address+uint64(skip), piece)
		}
		return ok
	})
}

func eachPiece(
	buffer []segment, offset uint32, data []byte, move func(s segment, skip uint32, piece []byte) bool,
) bool {
	for _, s := range buffer {
		if len(data) == 0 {
			break
		}
		if offset >= s.length {
			offset -= s.length
			continue
		}
		length := min(int(s.length-offset), len(data))
		if !move(s, offset, data[:length]) {
			return false
		}
		offset, data = 0, data[length:]
	}
	return len(data) == 0
}

func lengthOf(buffer []segment) (total uint64) {
	for _, s := range buffer {
		total += uint64(s.length)
	}
	return total
}
