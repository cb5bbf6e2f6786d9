package results

// QPNumberBits is the width of a queue pair's number.
const QPNumberBits = 24

const mostQPRanges = 256

// QPNumbers sums up the numbers of the queue pairs that a side created in one case.
type QPNumbers struct {
	Count int    `json:"count"`
	Last  uint32 `json:"last"`
	// Ranges holds the numbers in order of creation, as first and last of each run. Only the first 256 runs are kept.
	Ranges [][2]uint32 `json:"ranges"`
	// Ones and Zeros have a bit set if any number had it so.
	Ones  uint32 `json:"ones"`
	Zeros uint32 `json:"zeros"`
}

// Add notes a new queue pair.
func (n *QPNumbers) Add(qpn uint32) {
	if last := len(n.Ranges) - 1; last >= 0 && n.Ranges[last][1] == n.Last && qpn == n.Last+1 {
		n.Ranges[last][1] = qpn
	} else if len(n.Ranges) < mostQPRanges {
		n.Ranges = append(n.Ranges, [2]uint32{qpn, qpn})
	}
	n.Count++
	n.Last = qpn
	n.Ones |= qpn
	n.Zeros |= ^qpn & (1<<QPNumberBits - 1)
}

// Covered has a bit set if it was seen both as 0 and as 1.
func (n QPNumbers) Covered() uint32 { return n.Ones & n.Zeros }
