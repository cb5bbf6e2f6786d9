package plan

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"verbstress/internal/calls"
	"verbstress/internal/optional"
	"verbstress/scenarios"
	"verbstress/verbs/ibv"
)

// briefWait is how long a call waits for something that need not come.
const briefWait = 20 * time.Millisecond

// lowering turns one call into a statement.
type lowering struct {
	*Script
	scenarios.Call
	link scriptLink
	// end is the caller's, as the link's plan names it.
	end  scenarios.Side
	form *calls.Form
	// operands holds those that have been worked out.
	operands map[string]*calls.Operand
}

func (w *lowering) statement() (calls.Statement, error) {
	var holds calls.Condition
	switch {
	case w.Verb == "post_send" && w.traitsOf(*w.object(calls.QP, w.QP)).transport == ibv.UD:
		holds = calls.OnUD
	case w.Verb == "create_qp" && w.Name != "" && slices.ContainsFunc(w.sendOps[w.Name], needsWR):
		holds = calls.Extended
	}
	w.form, w.operands = calls.Find(w.Verb, w.Op, holds), map[string]*calls.Operand{}
	made := calls.Statement{
		Form: w.form.ID(), Link: w.link.Connect.Link, Operands: w.operands, Wanted: map[string]*calls.Operand{},
		Times: w.Times, Allow: w.Allow,
	}
	for _, answer := range w.form.Answers {
		if wanted := w.given(answer.Of); wanted != nil {
			made.Wanted[answer.Of] = wanted
		}
	}
	if w.Verb == "modify_qp" {
		w.setQPAttributes()
	} else {
		for _, slot := range w.form.Slots() {
			w.set(slot, w.operand(slot))
		}
	}
	if err := w.checkOwnMemory(); err != nil {
		return made, err
	}
	if w.form.Makes != "" {
		made.Subject = w.make()
	} else if subject := w.operands[w.form.Subject]; subject != nil {
		made.Subject = new(*subject.Of)
		w.change(w.traitsOf(*made.Subject))
	}
	return made, nil
}

func (w *lowering) set(slot string, operand *calls.Operand) {
	if operand != nil {
		w.operands[slot] = operand
	}
}

func number[T ~int | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64](value T) *calls.Operand {
	return &calls.Operand{Number: uint64(value)}
}

// given is a key's value, or nil if the call leaves it out.
func (w *lowering) given(key string) *calls.Operand {
	for field, value := range reflect.ValueOf(w.Call).Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != key || value.IsZero() {
			continue
		}
		switch value := reflect.Indirect(value); typed := value.Interface().(type) {
		case bool:
			return number(1)
		case []string:
			var all []calls.Constant
			for _, word := range typed {
				all = append(all, calls.Lookup(key, word))
			}
			return calls.Either(all...)
		case scenarios.Duration:
			return number((time.Duration(typed) + time.Millisecond - 1).Milliseconds())
		case ibv.EventType:
			return &calls.Operand{Number: uint64(typed), Spelled: typed.String()}
		case scenarios.Bytes:
			if key == "mtu" {
				return mtuOperand(int(typed))
			}
			return number(typed)
		default:
			if word := calls.Lookup(key, fmt.Sprint(typed)); word.C != "" || !value.CanInt() {
				return word.Operand()
			}
			return number(value.Int())
		}
	}
	return nil
}

func mtuOperand(bytes int) *calls.Operand { return calls.Lookup("mtu", fmt.Sprint(bytes)).Operand() }

// orDefault is a key's value, its form's default, or nil.
func (w *lowering) orDefault(key string) *calls.Operand {
	value, has := w.form.Defaults[key]
	switch given, word := w.given(key), calls.Lookup(key, fmt.Sprint(value)); {
	case given != nil || !has:
		return given
	case word.C != "":
		return word.Operand()
	}
	return number(value)
}

// object is a named one, or else the caller's own end's.
func (w *lowering) object(kind calls.Kind, name string) *calls.Object {
	return w.objectAt(w.end, kind, name)
}

func (w *lowering) objectAt(end scenarios.Side, kind calls.Kind, name string) *calls.Object {
	if made, known := w.named[name]; known {
		return &made
	}
	return &calls.Object{Side: string(w.link.Sides.Get(end)), Link: w.link.Connect.Link, Kind: kind, Index: w.index(kind)}
}

// index is that of the link's QP that is meant, or of the first QP that has the same object of this kind.
func (w *lowering) index(kind calls.Kind) (first int) {
	index := max(w.Index, 1) - 1
	switch kind {
	case calls.QP:
		return index
	case calls.MR, calls.CQ, calls.SRQ:
		for _, qps := range w.link.Specs.A.Lanes {
			if index < first+qps {
				break
			}
			first += qps
		}
	}
	return first
}

func fact[T ~int | ~int64](of *calls.Object, which calls.Fact, plus T) *calls.Operand {
	return &calls.Operand{Of: of, Fact: which, Number: uint64(plus)}
}

func (w *lowering) handle(slot string) *calls.Operand {
	names := map[string]string{
		"pd": w.PD, "mr": w.MR, "mw": w.MW, "channel": w.Channel, "cq": w.CQ, "send_cq": w.SendCQ, "recv_cq": w.RecvCQ,
		"srq": w.SRQ, "qp": w.QP, "ah": w.AH, "membership": w.Membership,
	}
	if names[slot] == "" && w.form.IsOptional(slot) {
		return nil
	}
	return &calls.Operand{Of: w.object(calls.KindOf(slot), names[slot])}
}

func (w *lowering) remote() *calls.Object { return w.objectAt(w.end.Other(), calls.MR, w.Remote) }

func (w *lowering) key(of *calls.Object, plus int) *calls.Operand {
	return cmp.Or(w.given("rkey"), fact(of, calls.RKey, plus+optional.Or(w.RKeyOffset, 0)))
}

// flagsIf is the constants of a slot whose condition holds, in the order given.
func flagsIf(slot string, words []string, holds ...bool) *calls.Operand {
	var set []calls.Constant
	for i, word := range words {
		if holds[i] {
			set = append(set, calls.Lookup(slot, word))
		}
	}
	return calls.Either(set...)
}

func (w *lowering) operand(slot string) *calls.Operand {
	if calls.KindOf(slot) != "" {
		return w.handle(slot)
	}
	switch slot {
	case "memory":
		return w.memory()
	case "size":
		return w.size()
	case "access":
		return w.access()
	case "changes":
		return flagsIf(slot, []string{"translation", "pd", "access"}, w.movesMemory(), w.PD != "", w.Access != nil)
	case "address":
		return fact(w.object(calls.MR, w.MR), calls.Address, w.Offset)
	case "sg_list":
		return &calls.Operand{SGEs: w.sges()}
	case "num_sge":
		return number(len(w.sges()))
	case "flags":
		return flagsIf(slot, []string{"signaled", "fence", "solicited", "inline"}, !w.Unsignalled, w.Fence, w.Solicited,
			w.Inline)
	case "remote_addr":
		return fact(w.remote(), calls.Address, w.RemoteOffset)
	case "rkey":
		return w.key(w.remote(), 0)
	case "invalidated":
		return w.key(w.objectAt(w.end.Other(), calls.MR, cmp.Or(w.MW, w.Remote)), 0)
	case "next_rkey":
		return w.key(w.object(calls.MW, w.MW), 1)
	case "wait":
		return cmp.Or(w.orDefault(slot), number(w.wait().Milliseconds()))
	case "srq_mask":
		return flagsIf(slot, []string{"max_wr", "limit"}, w.Receives != nil, w.Limit != nil)
	case "query_mask":
		return w.queryMask()
	case "send_ops":
		return calls.Either(w.sendOps[w.Name]...)
	case "transport":
		return calls.Lookup(slot, string(w.transport())).Operand()
	case "placement":
		return calls.Lookup(slot, cmp.Or(w.Placement, "global")).Operand()
	}
	return cmp.Or(w.addressOperand(slot), w.orDefault(slot))
}

func (w *lowering) transport() scenarios.Transport {
	return cmp.Or(w.Transport, w.link.Connect.Transport, scenarios.RC)
}

func (w *lowering) wait() time.Duration {
	allowed := calls.Allowed(w.Allow)
	if w.Count != nil && *w.Count == 0 || allowed.Has(calls.Stall) || w.Verb != "poll_cq" && allowed.Has("ETIMEDOUT") {
		return briefWait
	}
	return w.link.Flows[OneByte].A.Stall
}

func (w *lowering) movesMemory() bool {
	return w.Verb == "reg_mr" || w.Size != nil || w.Offset != 0 || w.Over != ""
}

func (w *lowering) size() *calls.Operand {
	if w.Verb == "rereg_mr" && w.Size == nil && w.movesMemory() {
		return number(w.traitsOf(*w.object(calls.MR, w.MR)).size)
	}
	if w.Verb == "poll_cq" {
		return nil
	}
	return w.orDefault("size")
}

func (w *lowering) memory() *calls.Operand {
	switch {
	case !w.movesMemory():
		return nil
	case w.Over != "":
		return fact(w.object(calls.MR, w.Over), calls.Address, w.Offset)
	}
	offset := uint64(max(w.Offset, 0))
	return &calls.Operand{NewMemory: max(w.size().Number+offset, 1), Number: offset}
}

func (w *lowering) access() *calls.Operand {
	if w.Access != nil || w.Verb == "rereg_mr" {
		return w.given("access")
	}
	region := w.Verb == "reg_mr"
	return flagsIf("access", []string{"local_write", "remote_write", "remote_read", "remote_atomic", "mw_bind"},
		region, true, true, region && w.link.Route.Of(w.end).Device.Atomics, region && w.binds)
}

// sges cuts the memory into equal pieces, of which the last takes the rest, unless the call lists its own.
func (w *lowering) sges() (list []calls.SGE) {
	pieces, size := w.Pieces, scenarios.Bytes(w.size().Number)
	if count := scenarios.Bytes(optional.Or(w.SGEs, 1)); len(pieces) == 0 {
		for i := range count {
			pieces = append(pieces, scenarios.Piece{Offset: i * (size / count), Size: new(size / count)})
		}
		if count > 0 {
			*pieces[count-1].Size += size % count
		}
	}
	for _, piece := range pieces {
		region := cmp.Or(piece.MR, w.MR)
		sge := calls.SGE{
			Address: fact(w.object(calls.MR, region), calls.Address, w.Offset+piece.Offset),
			LKey:    fact(w.object(calls.MR, region), calls.LKey, 0), Length: uint32(optional.Or(piece.Size, size)),
		}
		if key := cmp.Or(piece.LKey, w.LKey); key != nil {
			sge.LKey = number(*key)
		}
		list = append(list, sge)
	}
	return list
}

// checkOwnMemory refuses a call in which the CPU, and not the device, would go outside a region.
func (w *lowering) checkOwnMemory() error {
	var touched []calls.SGE
	if w.Inline && w.operands["sg_list"] != nil {
		touched = w.operands["sg_list"].SGEs
	} else if w.Verb == "fill" || w.Verb == "check" {
		touched = []calls.SGE{{Address: w.operands["address"], Length: uint32(w.size().Number)}}
	}
	for _, sge := range touched {
		from, mapped := int64(sge.Address.Number), w.traitsOf(*sge.Address.Of).mapped
		if from < 0 || from+int64(sge.Length) > mapped {
			return fmt.Errorf("%s would have the CPU touch %d bytes at offset %d of a region that holds %d",
				w.Verb, sge.Length, from, mapped)
		}
	}
	return nil
}

func (w *lowering) make() *calls.Object {
	made, name := *w.object(w.form.Makes, ""), w.Name
	if name == "" {
		w.unnamed++
		name = fmt.Sprint(made.Kind, " ", w.unnamed) // No name in a file has a space.
	}
	own := &traits{transport: transports[w.transport()], multicast: w.Group > 0}
	w.change(own)
	if name != calls.LinksOwn {
		made.Name, made.Index = name, 0
		w.named[name] = made
	}
	w.known[made] = own
	return &made
}

func (w *lowering) change(own *traits) {
	if w.Verb == "modify_qp" && calls.Allowed(w.Allow).Has(calls.Success) && len(w.Expect) == 0 {
		own.state = cmp.Or(w.State, own.state)
	}
	if w.operands["memory"] == nil {
		return
	}
	size := int64(w.size().Number)
	mapped := size
	if w.Over != "" && w.Offset < 0 {
		mapped = 0
	} else if w.Over != "" {
		mapped = min(size, w.traitsOf(*w.object(calls.MR, w.Over)).mapped-int64(w.Offset))
	}
	if w.Verb == "rereg_mr" && len(w.Allow)+len(w.Expect) > 0 {
		mapped = min(mapped, own.mapped)
	}
	own.size, own.mapped = size, mapped
}
