package model

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The messages of shim.c. The first request on a connection brings the program's memory, and each later one a socket
// for its reply.
type (
	shimRequest struct{ Ioctl, PID uint64 }
	shimReply   struct{ Errno, DescriptorAt uint64 }
)

// The objects and their methods, and the attributes of the one that carries a command of the older write() ABI.
// libibverbs falls back to those commands for every other method.
const (
	objectDevice = 0
	objectMR     = 7

	methodRegDMABufMR = 4

	methodInvokeWrite   = 0
	methodQueryPort     = 2
	methodQueryGIDTable = 5
	methodQueryGIDEntry = 6

	attrCoreIn    = 0
	attrCoreOut   = 1
	attrCommand   = 2
	attrDriverIn  = 0x1000
	attrDriverOut = 0x1001

	extendedCommand = 1 << 31
)

// commands has the numbers of enum ib_uverbs_write_cmds.
var commands = map[uint32]func(*call) error{
	0: getContext, 1: queryDevice, 3: allocPD, 4: destroy[*pd], 5: createAH, 8: destroy[*ah],
	9: regMR, 11: reregMR, 13: destroy[*mr],
	17: createChannel, 18: createCQ, 19: resizeCQ, 20: destroy[*cq],
	24: createQP, 25: queryQP, 26: modifyQP, 27: destroy[*qp],
	32: createSRQ, 33: modifySRQ, 34: querySRQ, 35: destroy[*srq],

	extendedCommand | 1: queryDevice, extendedCommand | 18: createCQ,
	extendedCommand | 24: createQP, extendedCommand | 26: modifyQP,
}

// call is one ioctl.
type call struct {
	*file
	attributes []ioctlAttribute
	// attributesAt is where the program has them.
	attributesAt uint64
	// in and driverIn are the two parts of a command.
	in, driverIn []byte
	// descriptor, if not -1, goes to the program with the reply and is then closed.
	descriptor int
	reply      shimReply
	// delay is how long a real driver would take to answer.
	delay time.Duration
}

// serveDevice serves one open of a device file, until every process that shares it has closed it.
func (m *Model) serveDevice(d *device, conn *net.UnixConn) {
	opener, memory, ok := readRequest(conn)
	if !ok {
		return
	}
	f := newFile(d, peerPID(conn), memory)
	m.change(func() { f.dead, m.files = d.removed, append(m.files, f) })
	defer m.change(func() {
		m.files = slices.DeleteFunc(m.files, func(other *file) bool { return other == f })
		f.close()
	})
	for {
		request, replyTo, ok := readRequest(conn)
		if !ok {
			return
		}
		c, err := &call{file: f, descriptor: -1}, error(unix.EACCES)
		if request.PID == opener.PID { // The model cannot see the memory of a forked child.
			m.change(func() {
				// A real adapter is quicker than a system call, so it has begun on what was posted before.
				if f.answerDoorbell() {
					m.step()
				}
				err = c.run(request.Ioctl)
			})
		}
		if c.delay == 0 {
			c.answer(replyTo, err)
			continue
		}
		m.running.Go(func() {
			time.Sleep(c.delay)
			c.answer(replyTo, err)
		})
	}
}

func readRequest(conn *net.UnixConn) (request shimRequest, descriptor int, ok bool) {
	data, control := make([]byte, binary.Size(request)), make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil || length == 0 {
		return request, -1, false
	}
	return decode[shimRequest](data), int(decode[int32](control[unix.CmsgLen(0):])), true
}

// peerPID is 0 for a process that this one cannot see.
func peerPID(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

func (c *call) answer(socket int, err error) {
	defer unix.Close(socket)
	if errno, failed := errors.AsType[unix.Errno](err); failed {
		c.reply.Errno = uint64(errno)
	}
	var rights []byte
	if c.descriptor >= 0 {
		defer unix.Close(c.descriptor)
		rights = unix.UnixRights(c.descriptor)
	}
	// The program may have been killed.
	_ = unix.Sendmsg(socket, encode(c.reply), rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}

// run returns an errno or nil, as do the commands.
func (c *call) run(address uint64) error {
	if c.dead {
		return unix.EIO
	}
	if address == 0 {
		return c.mapDoorbell()
	}
	data := make([]byte, binary.Size(ioctlHeader{}))
	whole := c.memory.read(address, data)
	header := decode[ioctlHeader](data)
	list := make([]byte, int(header.Attributes)*binary.Size(ioctlAttribute{}))
	c.attributesAt = address + uint64(len(data))
	if !whole || !c.memory.read(c.attributesAt, list) {
		return unix.EFAULT
	}
	for one := range slices.Chunk(list, binary.Size(ioctlAttribute{})) {
		c.attributes = append(c.attributes, decode[ioctlAttribute](one))
	}
	switch {
	case header.Object == objectMR && header.Method == methodRegDMABufMR:
		return regDMABufMR(c)
	case header.Object != objectDevice:
	case header.Method == methodInvokeWrite:
		return c.invokeWrite()
	case header.Method == methodQueryPort:
		return queryPort(c)
	case header.Method == methodQueryGIDTable:
		return queryGIDTable(c)
	case header.Method == methodQueryGIDEntry:
		return queryGIDEntry(c)
	}
	return unix.EPROTONOSUPPORT
}

func (c *call) invokeWrite() error {
	number := uint32(c.attribute(attrCommand).Data)
	command := commands[number]
	if command == nil {
		return unix.EOPNOTSUPP
	}
	c.in, c.driverIn = c.input(attrCoreIn), c.input(attrDriverIn)
	if len(c.in) == 0 {
		return unix.ENOSPC // This is how libibverbs asks whether the method exists.
	}
	if number&extendedCommand == 0 && c.attribute(attrCoreOut).Length > 0 {
		c.in = c.in[min(len(c.in), 8):]
	}
	// Whatever a command leaves out of its reply is zero.
	c.output(attrCoreOut, nil)
	c.output(attrDriverOut, nil)
	return command(c)
}

// attribute is empty if the call has none with this id.
func (c *call) attribute(id uint16) ioctlAttribute {
	for _, a := range c.attributes {
		if a.ID == id {
			return a
		}
	}
	return ioctlAttribute{}
}

func (c *call) input(id uint16) []byte {
	a := c.attribute(id)
	if a.Length <= 8 {
		return encode(a.Data)[:a.Length]
	}
	data := make([]byte, a.Length)
	if !c.memory.read(a.Data, data) {
		return nil
	}
	return data
}

// output cuts or pads data to the length that the library expects.
func (c *call) output(id uint16, data []byte) {
	a := c.attribute(id)
	fitted := make([]byte, a.Length)
	copy(fitted, data)
	c.memory.write(a.Data, fitted)
}

// outputHandle names a new object, in the attribute itself.
func (c *call) outputHandle(id uint16, handle uint32) {
	if i := slices.IndexFunc(c.attributes, func(a ioctlAttribute) bool { return a.ID == id }); i >= 0 {
		const size, dataAt = 16, 8
		c.memory.write(c.attributesAt+uint64(i)*size+dataAt, encode(uint64(handle)))
	}
}

// words replies with a structure of 32-bit fields, and driverWords does so for the driver's part.
func (c *call) words(fields ...uint32)       { c.output(attrCoreOut, encode(fields)) }
func (c *call) driverWords(fields ...uint32) { c.output(attrDriverOut, encode(fields)) }

// giveEventFile has the shim store the program's descriptor in the reply's first field.
func (c *call) giveEventFile(eventSize int) (e *eventFile, err error) {
	e, c.descriptor, err = newEventFile(eventSize)
	c.reply.DescriptorAt = c.attribute(attrCoreOut).Data
	return e, err
}
