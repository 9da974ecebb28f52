package forward

import (
	"context"
	"errors"
	"net/url"
	"reflect"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// retryAfter reports whether OTLP allows a failed upload to be sent again, and
// how long the backend asked to be left alone.
func retryAfter(err error) (wait time.Duration, allowed bool) {
	if s, isGRPC := status.FromError(err); isGRPC {
		return retryAfterStatus(s)
	}
	if wait, retryable := httpThrottle(err); retryable {
		return wait, true
	}
	_, unanswered := errors.AsType[*url.Error](err)
	return 0, unanswered || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

func retryAfterStatus(s *status.Status) (wait time.Duration, allowed bool) {
	asked := false
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			wait, asked = info.GetRetryDelay().AsDuration(), true
		}
	}
	switch s.Code() {
	case codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss:
		return wait, true
	case codes.ResourceExhausted:
		return wait, asked
	}
	return 0, false
}

// httpThrottle finds the error with which the HTTP exporter marks an answer that
// may be retried, and reads Retry-After from it. The exporter keeps that type to
// itself, and its own retries cannot wait longer than one request's timeout.
func httpThrottle(err error) (wait time.Duration, retryable bool) {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Struct {
		if throttle := v.FieldByName("throttle"); throttle.CanInt() {
			return time.Duration(throttle.Int()), true
		}
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			if wait, retryable := httpThrottle(err); retryable {
				return wait, true
			}
		}
	}
	return 0, false
}
