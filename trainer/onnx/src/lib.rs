//! ONNX models as Oarlock programs, and back.
