package results

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"runtime"

	// A fleet's record is gigabytes long, and this decodes it in a third of the time that encoding/json takes.
	fastjson "github.com/segmentio/encoding/json"
)

const (
	// longestLine is far above the largest entry, a case of 100,000 unrolled steps.
	longestLine = 256 << 20
	batchBytes  = 256 << 10
	mostBatches = 16
)

// A line is an entry, or why there is none: it is damaged, or the input is unreadable.
type line struct {
	number     int
	text       []byte
	entry      Entry
	damaged    bool
	unreadable error
}

// decodeLines yields, in order, the lines that are not blank. It decodes them in batches, on every core.
func decodeLines(input io.Reader) iter.Seq[*line] {
	return func(yield func(*line) bool) {
		source := lineSource{Scanner: bufio.NewScanner(input)}
		source.Buffer(nil, longestLine)
		var pending []chan []line
		for {
			for !source.ended && len(pending) < min(2*runtime.GOMAXPROCS(0), mostBatches) {
				batch, done := source.batch(), make(chan []line, 1)
				go func() { done <- decode(batch) }()
				pending = append(pending, done)
			}
			if len(pending) == 0 {
				return
			}
			batch := <-pending[0]
			pending = pending[1:]
			for i := range batch {
				if !yield(&batch[i]) {
					return
				}
			}
		}
	}
}

type lineSource struct {
	*bufio.Scanner
	number int
	ended  bool
}

func (s *lineSource) batch() []line {
	var batch []line
	for size := 0; size < batchBytes && !s.ended; size += len(s.Bytes()) {
		s.number++
		if s.ended = !s.Scan(); s.ended && s.Err() != nil {
			return append(batch, line{number: s.number, unreadable: s.Err()})
		}
		// A crash of the node can leave zeros where the last lines were to be.
		if text := bytes.Trim(s.Bytes(), "\x00 \t\ufeff"); len(text) > 0 && !s.ended {
			batch = append(batch, line{number: s.number, text: bytes.Clone(text)})
		}
	}
	return batch
}

func decode(batch []line) []line {
	for i := range batch {
		l := &batch[i]
		// The fast decoder has no limit on nesting, so a line long enough to exhaust the stack is vetted first.
		l.damaged = len(l.text) > batchBytes && !json.Valid(l.text) || fastjson.Unmarshal(l.text, &l.entry) != nil
	}
	return batch
}
