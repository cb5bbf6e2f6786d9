package results

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// openAlone opens a record for appending, unless another Writer has it.
func openAlone(dir string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, recordName), os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	// Any other error comes from a file system that has no locks, as Lustre may be mounted.
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("the run in %s is still going", dir), file.Close())
	}
	return file, nil
}

// Reopen goes on with the record in a run folder. It drops a torn last line, and changes nothing else that is there.
func Reopen(dir string) (*Writer, error) {
	file, err := openAlone(dir)
	if err != nil {
		return nil, err
	}
	last, start, err := lastLine(file)
	if err == nil && last.damaged && start > 0 {
		err = file.Truncate(start)
	} else if err == nil && !bytes.HasSuffix(last.text, []byte("\n")) {
		_, err = file.WriteString("\n")
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Writer{dir: dir, file: file}, nil
}

// lastLine decodes the last line that is not blank, and says where it starts. Its text runs to the end of the file.
func lastLine(file *os.File) (last line, start int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return last, 0, err
	}
	const blank = "\x00 \t\r\n\ufeff"
	for length := int64(4 << 10); length <= 2*longestLine; length *= 2 {
		start = max(info.Size()-length, 0)
		tail := make([]byte, info.Size()-start)
		if _, err := file.ReadAt(tail, start); err != nil {
			return last, 0, err
		}
		if at := bytes.LastIndexByte(bytes.TrimRight(tail, blank), '\n') + 1; at > 0 || start == 0 {
			last = decode([]line{{text: bytes.Trim(tail[at:], blank)}})[0]
			last.text = tail[at:]
			return last, start + int64(at), nil
		}
	}
	return last, 0, fmt.Errorf("%s: damaged record: the last line is too long", file.Name())
}

// FindIncomplete takes a run folder, or a folder of runs, for the newest one that did not finish.
func FindIncomplete(dir string) (string, error) {
	runs, err := List(dir)
	if err != nil {
		return "", err
	}
	if isRun(dir) {
		runs = []string{dir}
	}
	for _, run := range slices.Backward(runs) {
		file, err := os.Open(filepath.Join(run, recordName))
		if err != nil {
			return "", err
		}
		last, _, err := lastLine(file)
		if err = errors.Join(err, file.Close()); err != nil {
			return "", err
		}
		if finish := last.entry.Finish; last.damaged || finish == nil || finish.Stopped != "" {
			return run, nil
		}
	}
	return "", fmt.Errorf("%s holds no incomplete run", dir)
}
