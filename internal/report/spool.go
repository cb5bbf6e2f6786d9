package report

import (
	"bytes"
	"compress/flate"
	"io"
)

// A spool holds the body of a report until its head is known. It compresses, since cases are much alike,
// and stays in memory, since a full disk may be what ended the run. The zero value is empty.
type spool struct {
	packed bytes.Buffer
	packer *flate.Writer
}

// Write never fails.
func (s *spool) Write(data []byte) (int, error) {
	if s.packer == nil {
		s.packer, _ = flate.NewWriter(&s.packed, flate.BestSpeed) // Fails only for an unknown level.
	}
	return s.packer.Write(data)
}

// drain writes out all that the spool holds. It may be called once.
func (s *spool) drain(w io.Writer) error {
	if s.packer == nil {
		return nil
	}
	if err := s.packer.Close(); err != nil {
		return err
	}
	_, err := io.Copy(w, flate.NewReader(&s.packed))
	return err
}
