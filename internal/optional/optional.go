// Package optional reads and makes the pointers that stand for a setting which may be left out.
package optional

// Or returns the value that was set or, if none was, the other.
func Or[T any](set *T, otherwise T) T {
	if set != nil {
		return *set
	}
	return otherwise
}

// UnlessZero leaves out a number that is 0.
func UnlessZero[T uint8 | uint32 | int](value T) *int {
	if value == 0 {
		return nil
	}
	return new(int(value))
}
