package diagnose

import (
	"fmt"
	"math/bits"

	"verbstress/internal/optional"
	"verbstress/internal/provider"
	"verbstress/results"
	"verbstress/scenarios"
)

// pollError is what libmlx4 and libmlx5 return for a completion whose QP or SRQ they cannot find.
const pollError = -2

// takenForXRC goes by the numbers of the QPs that were being polled, and by which library polled them.
func takenForXRC(o *Observations) *finding {
	seen, ok := find(o.failures(), func(s results.Observation) bool {
		return s.Kind == scenarios.KindPoll && optional.Or(s.Return, 0) == pollError && !s.Injected
	})
	if !ok {
		return nil
	}
	end, numbers := o.polled(seen)
	library := provider.Of(end.Driver)
	if library.XRCBit == 0 || numbers.Last&library.XRCBit == 0 {
		return nil
	}
	bit := bits.TrailingZeros32(library.XRCBit)
	f := o.blame(results.CauseXRCQPNumber, seen.Side, "The failing QPs have bit %d set in their numbers, which lib%s "+
		"takes for XRC. It then finds no such SRQ, and returns %d.", bit, library.Name, pollError).
		because(o.saw(seen), fmt.Sprintf("the last QP made on %s has the number %#x", o.name(seen.Side), numbers.Last))
	if numbers.Zeros&library.XRCBit != 0 {
		f.because(fmt.Sprintf("the numbers of earlier QPs in the same case had bit %d clear", bit))
	}
	return f.rulingOut("the path and the message size, which the library does not look at here").
		fix(advice("Use a kernel whose %s driver keeps bit %d out of QP numbers, as maintained ones do. "+
			"Until then, reboot to start the numbers afresh.", library.Name, bit))
}

// polled gives the port on which a poll failed, and the QP numbers that its case or probe had been given there.
func (o *Observations) polled(seen results.Observation) (results.Endpoint, results.QPNumbers) {
	if o.Case != nil && o.Case.Failure.Kind == scenarios.KindPoll {
		return o.Case.Endpoints.Get(seen.Side), o.Case.QPNumbers.Get(seen.Side)
	}
	for _, path := range o.Paths {
		sawIt := func(m Measure) bool { return m.Failure != nil && m.Failure.Time.Equal(seen.Time) }
		if m, ok := find(path.Measures, sawIt); ok {
			return path.Endpoints.Get(seen.Side), results.QPNumbers{Last: m.QPN}
		}
	}
	return results.Endpoint{}, results.QPNumbers{}
}
