// Exported from the Rust crate telha-contracts by `cargo run --bin proto-export`. Do not edit.
import { enumDesc, fileDesc, messageDesc, serviceDesc } from "@bufbuild/protobuf/codegenv2";
import { file_google_protobuf_timestamp } from "@bufbuild/protobuf/wkt";
/**
 * Describes the file telha/v1/telha.proto.
 */
export const file_telha_v1_telha = /*@__PURE__*/ fileDesc("ChR0ZWxoYS92MS90ZWxoYS5wcm90bxIIdGVsaGEudjEiVwoUQ3JlYXRlUmVjb3Jkc1JlcXVlc3QSJgoHcmVjb3JkcxgBIAMoCzIVLnRlbGhhLnYxLlJlY29yZElucHV0EhcKD2lkZW1wb3RlbmN5X2tleRgCIAEoCSKvAgoLUmVjb3JkSW5wdXQSDgoGbGFiZWxzGAEgAygJEhcKD3Byb3BlcnRpZXNfanNvbhgCIAEoDBIrCgp2YWxpZF90aW1lGAMgASgLMhIudGVsaGEudjEuSW50ZXJ2YWxIAIgBARIfChJzb3VyY2VfcmVjb3JkX3RpbWUYBCABKARIAYgBARIyCg1yZWxhdGlvbnNoaXBzGAUgAygLMhsudGVsaGEudjEuUmVsYXRpb25zaGlwSW5wdXQSDwoCaWQYBiABKAlIAogBARIOCgZ1cHNlcnQYByABKAgSJwofc291cmNlX3JlY29yZF90aW1lX2JlZm9yZV9lcG9jaBgJIAEoBEINCgtfdmFsaWRfdGltZUIVChNfc291cmNlX3JlY29yZF90aW1lQgUKA19pZCKCAQoISW50ZXJ2YWwSDQoFc3RhcnQYASABKAQSEAoDZW5kGAIgASgESACIAQESGgoSc3RhcnRfYmVmb3JlX2Vwb2NoGAMgASgEEhgKEGVuZF9iZWZvcmVfZXBvY2gYBCABKAQSFwoPc3RhcnRfYXRfY29tbWl0GAUgASgIQgYKBF9lbmQiiQEKEVJlbGF0aW9uc2hpcElucHV0EgwKBHR5cGUYASABKAkSEQoJdGFyZ2V0X2lkGAIgASgJEhcKD3Byb3BlcnRpZXNfanNvbhgDIAEoDBIrCgp2YWxpZF90aW1lGAQgASgLMhIudGVsaGEudjEuSW50ZXJ2YWxIAIgBAUINCgtfdmFsaWRfdGltZSJPChVDcmVhdGVSZWNvcmRzUmVzcG9uc2USCwoDaWRzGAEgAygJEg8KB3R4X3RpbWUYAiABKAQSGAoQcmVsYXRpb25zaGlwX2lkcxgDIAMoCSLTAgoTVXBkYXRlUmVjb3JkUmVxdWVzdBIKCgJpZBgBIAEoCRIOCgZsYWJlbHMYAiADKAkSFwoPcHJvcGVydGllc19qc29uGAMgASgMEisKCnZhbGlkX3RpbWUYBCABKAsyEi50ZWxoYS52MS5JbnRlcnZhbEgAiAEBEh8KEnNvdXJjZV9yZWNvcmRfdGltZRgFIAEoBEgBiAEBEh0KEGV4cGVjdGVkX3R4X3RpbWUYBiABKARIAogBARINCgVwYXRjaBgHIAEoCBIOCgZyZXZpdmUYCCABKAgSFwoPaWRlbXBvdGVuY3lfa2V5GAogASgJEicKH3NvdXJjZV9yZWNvcmRfdGltZV9iZWZvcmVfZXBvY2gYCyABKARCDQoLX3ZhbGlkX3RpbWVCFQoTX3NvdXJjZV9yZWNvcmRfdGltZUITChFfZXhwZWN0ZWRfdHhfdGltZSI/ChRVcGRhdGVSZWNvcmRSZXNwb25zZRInCgZyZWNvcmQYASABKAsyFy50ZWxoYS52MS5SZWNvcmRWZXJzaW9uIskCCg1SZWNvcmRWZXJzaW9uEgoKAmlkGAEgASgJEg4KBmxhYmVscxgCIAMoCRIXCg9wcm9wZXJ0aWVzX2pzb24YAyABKAwSJgoKdmFsaWRfdGltZRgEIAEoCzISLnRlbGhhLnYxLkludGVydmFsEg8KB3R4X3RpbWUYBSABKAQSHwoSc291cmNlX3JlY29yZF90aW1lGAYgASgESACIAQESFAoMbGFzdF90eF90aW1lGAcgASgEEg8KB2RlbGV0ZWQYCCABKAgSGAoQYnl0ZXNfcHJvcGVydGllcxgJIAMoCRIoCgpwcm92ZW5hbmNlGAogAygLMhQudGVsaGEudjEuUHJvdmVuYW5jZRInCh9zb3VyY2VfcmVjb3JkX3RpbWVfYmVmb3JlX2Vwb2NoGAwgASgEQhUKE19zb3VyY2VfcmVjb3JkX3RpbWUiaQoKUHJvdmVuYW5jZRIRCglzb3VyY2VfaWQYASABKAkSFgoOc291cmNlX3ZlcnNpb24YAiABKAQSDQoFc3RhcnQYAyABKAQSCwoDZW5kGAQgASgEEhQKDGxvY2F0b3JfanNvbhgFIAEoDCKqAQoTRGVsZXRlUmVjb3JkUmVxdWVzdBIKCgJpZBgBIAEoCRIrCgp2YWxpZF90aW1lGAIgASgLMhIudGVsaGEudjEuSW50ZXJ2YWxIAIgBARIdChBleHBlY3RlZF90eF90aW1lGAMgASgESAGIAQESFwoPaWRlbXBvdGVuY3lfa2V5GAQgASgJQg0KC192YWxpZF90aW1lQhMKEV9leHBlY3RlZF90eF90aW1lIicKFERlbGV0ZVJlY29yZFJlc3BvbnNlEg8KB3R4X3RpbWUYASABKAQi7QEKEUJhdGNoV3JpdGVSZXF1ZXN0EiYKB3JlY29yZHMYASADKAsyFS50ZWxoYS52MS5SZWNvcmRJbnB1dBI3Cg1yZWxhdGlvbnNoaXBzGAIgAygLMiAudGVsaGEudjEuUmVsYXRpb25zaGlwU3RhbmRhbG9uZRIXCg9pZGVtcG90ZW5jeV9rZXkYAyABKAkSLgoHdXBkYXRlcxgEIAMoCzIdLnRlbGhhLnYxLlVwZGF0ZVJlY29yZFJlcXVlc3QSLgoHZGVsZXRlcxgFIAMoCzIdLnRlbGhhLnYxLkRlbGV0ZVJlY29yZFJlcXVlc3QipAIKFlJlbGF0aW9uc2hpcFN0YW5kYWxvbmUSDAoEdHlwZRgBIAEoCRIPCgdmcm9tX2lkGAIgASgJEg0KBXRvX2lkGAMgASgJEhcKD3Byb3BlcnRpZXNfanNvbhgEIAEoDBIrCgp2YWxpZF90aW1lGAUgASgLMhIudGVsaGEudjEuSW50ZXJ2YWxIAIgBARIPCgJpZBgGIAEoCUgBiAEBEg4KBnVwc2VydBgHIAEoCBIfChJzb3VyY2VfcmVjb3JkX3RpbWUYCCABKARIAogBARInCh9zb3VyY2VfcmVjb3JkX3RpbWVfYmVmb3JlX2Vwb2NoGAkgASgEQg0KC192YWxpZF90aW1lQgUKA19pZEIVChNfc291cmNlX3JlY29yZF90aW1lIlMKEkJhdGNoV3JpdGVSZXNwb25zZRISCgpyZWNvcmRfaWRzGAEgAygJEhgKEHJlbGF0aW9uc2hpcF9pZHMYAiADKAkSDwoHdHhfdGltZRgDIAEoBCJOChFHZXRIaXN0b3J5UmVxdWVzdBIKCgJpZBgBIAEoCRINCgVsaW1pdBgCIAEoDRITCgZjdXJzb3IYAyABKAlIAIgBAUIJCgdfY3Vyc29yIqcBChJHZXRIaXN0b3J5UmVzcG9uc2USKQoIdmVyc2lvbnMYASADKAsyFy50ZWxoYS52MS5SZWNvcmRWZXJzaW9uEjwKFXJlbGF0aW9uc2hpcF92ZXJzaW9ucxgCIAMoCzIdLnRlbGhhLnYxLlJlbGF0aW9uc2hpcFZlcnNpb24SGAoLbmV4dF9jdXJzb3IYAyABKAlIAIgBAUIOCgxfbmV4dF9jdXJzb3Ii7QIKE1JlbGF0aW9uc2hpcFZlcnNpb24SCgoCaWQYASABKAkSDAoEdHlwZRgCIAEoCRIPCgdmcm9tX2lkGAMgASgJEg0KBXRvX2lkGAQgASgJEhcKD3Byb3BlcnRpZXNfanNvbhgFIAEoDBImCgp2YWxpZF90aW1lGAYgASgLMhIudGVsaGEudjEuSW50ZXJ2YWwSDwoHdHhfdGltZRgHIAEoBBIfChJzb3VyY2VfcmVjb3JkX3RpbWUYCCABKARIAIgBARIUCgxsYXN0X3R4X3RpbWUYCSABKAQSDwoHZGVsZXRlZBgKIAEoCBIYChBieXRlc19wcm9wZXJ0aWVzGAsgAygJEigKCnByb3ZlbmFuY2UYDCADKAsyFC50ZWxoYS52MS5Qcm92ZW5hbmNlEicKH3NvdXJjZV9yZWNvcmRfdGltZV9iZWZvcmVfZXBvY2gYDiABKARCFQoTX3NvdXJjZV9yZWNvcmRfdGltZSIiCgxRdWVyeVJlcXVlc3QSEgoKcXVlcnlfanNvbhgBIAEoDCLUAgoNUXVlcnlSZXNwb25zZRIoCgdyZWNvcmRzGAEgAygLMhcudGVsaGEudjEuUmVjb3JkVmVyc2lvbhInCgdyZWxhdGVkGAIgAygLMhYudGVsaGEudjEuUmVsYXRlZEdyb3VwEhgKC25leHRfY3Vyc29yGAMgASgJSACIAQESFQoIdHJhY2VfaWQYBCABKAlIAYgBARIiCgVzdGF0cxgFIAEoCzITLnRlbGhhLnYxLkV4ZWNTdGF0cxIWCg5wcmltYXJ5X3Njb3JlcxgGIAMoARIXCg9jb29yZGluYXRlX2pzb24YByABKAwSFwoPYWdncmVnYXRlc19qc29uGAggASgMEjQKDXJlbGF0aW9uc2hpcHMYCSADKAsyHS50ZWxoYS52MS5SZWxhdGlvbnNoaXBWZXJzaW9uQg4KDF9uZXh0X2N1cnNvckILCglfdHJhY2VfaWQiuAEKDFJlbGF0ZWRHcm91cBIRCglyZWNvcmRfaWQYASABKAkSFAoMZXhwYW5kX2luZGV4GAIgASgNEigKB3JlY29yZHMYAyADKAsyFy50ZWxoYS52MS5SZWNvcmRWZXJzaW9uEgwKBGhvcHMYBCADKA0SNAoNcmVsYXRpb25zaGlwcxgFIAMoCzIdLnRlbGhhLnYxLlJlbGF0aW9uc2hpcFZlcnNpb24SEQoJdHJ1bmNhdGVkGAYgASgIIlMKCUV4ZWNTdGF0cxIPCgdzY2FubmVkGAEgASgEEhYKDmVsYXBzZWRfbWljcm9zGAIgASgEEg8KB3BhcnRpYWwYAyABKAgSDAoEcGxhbhgEIAEoCSIlCg9TbmFwc2hvdFJlcXVlc3QSEgoKcXVlcnlfanNvbhgBIAEoDCI7ChBTbmFwc2hvdFJlc3BvbnNlEicKBnJlc3VsdBgBIAEoCzIXLnRlbGhhLnYxLlF1ZXJ5UmVzcG9uc2UiJgoOQ29tcGFyZVJlcXVlc3QSFAoMY29tcGFyZV9qc29uGAEgASgMIiUKD0NvbXBhcmVSZXNwb25zZRISCgpkZWx0YV9qc29uGAEgASgMIlsKDUluZ2VzdFJlcXVlc3QSEwoLc291cmNlX25hbWUYASABKAkSDgoGZm9ybWF0GAIgASgJEhQKDG9wdGlvbnNfanNvbhgDIAEoDBIPCgdjb250ZW50GAQgASgMIl4KDkluZ2VzdFJlc3BvbnNlEg4KBmpvYl9pZBgBIAEoCRIRCglzb3VyY2VfaWQYAiABKAkSEQoJdW5jaGFuZ2VkGAMgASgIEhYKDnNvdXJjZV92ZXJzaW9uGAQgASgEIh8KDUdldEpvYlJlcXVlc3QSDgoGam9iX2lkGAEgASgJIiwKDkdldEpvYlJlc3BvbnNlEhoKA2pvYhgBIAEoCzINLnRlbGhhLnYxLkpvYiK5AgoDSm9iEgoKAmlkGAEgASgJEgwKBGtpbmQYAiABKAkSIQoFc3RhdGUYAyABKA4yEi50ZWxoYS52MS5Kb2JTdGF0ZRIQCghhdHRlbXB0cxgEIAEoDRIWCg5mYWlsdXJlX3JlYXNvbhgFIAEoCRISCgpzdGF0c19qc29uGAYgASgMEg8KB3R4X3RpbWUYByABKAQSEQoJc291cmNlX2lkGAggASgJEhMKC3NvdXJjZV9uYW1lGAkgASgJEhYKDnNvdXJjZV92ZXJzaW9uGAogASgEEhQKDGNyZWF0ZWRfdGltZRgLIAEoBBIVCg1maW5pc2hlZF90aW1lGAwgASgEEhEKCXdvcmtlcl9pZBgNIAEoCRISCgp0ZXh0X2J5dGVzGA4gASgEEhIKCnB1Ymxpc2hpbmcYDyABKAgicQoPTGlzdEpvYnNSZXF1ZXN0EiEKBXN0YXRlGAEgASgOMhIudGVsaGEudjEuSm9iU3RhdGUSDAoEa2luZBgCIAEoCRINCgVsaW1pdBgDIAEoDRITCgZjdXJzb3IYBCABKAlIAIgBAUIJCgdfY3Vyc29yIlkKEExpc3RKb2JzUmVzcG9uc2USGwoEam9icxgBIAMoCzINLnRlbGhhLnYxLkpvYhIYCgtuZXh0X2N1cnNvchgCIAEoCUgAiAEBQg4KDF9uZXh0X2N1cnNvciIhCg9SZXRyeUpvYlJlcXVlc3QSDgoGam9iX2lkGAEgASgJIi4KEFJldHJ5Sm9iUmVzcG9uc2USGgoDam9iGAEgASgLMg0udGVsaGEudjEuSm9iIiIKEENhbmNlbEpvYlJlcXVlc3QSDgoGam9iX2lkGAEgASgJIi8KEUNhbmNlbEpvYlJlc3BvbnNlEhoKA2pvYhgBIAEoCzINLnRlbGhhLnYxLkpvYiKVAQoSTGlzdFNvdXJjZXNSZXF1ZXN0EgwKBG5hbWUYASABKAkSEQoJc291cmNlX2lkGAIgASgJEhcKD2luY2x1ZGVfZGVsZXRlZBgDIAEoCBIWCg5iZWZvcmVfdmVyc2lvbhgEIAEoBBINCgVsaW1pdBgFIAEoDRITCgZjdXJzb3IYBiABKAlIAIgBAUIJCgdfY3Vyc29yImIKE0xpc3RTb3VyY2VzUmVzcG9uc2USIQoHc291cmNlcxgBIAMoCzIQLnRlbGhhLnYxLlNvdXJjZRIYCgtuZXh0X2N1cnNvchgCIAEoCUgAiAEBQg4KDF9uZXh0X2N1cnNvciKfAQoGU291cmNlEgoKAmlkGAEgASgJEgwKBG5hbWUYAiABKAkSEQoJY29ubmVjdG9yGAMgASgJEhYKDmxhdGVzdF92ZXJzaW9uGAQgASgEEhQKDGxpdmVfdmVyc2lvbhgFIAEoBBIPCgdkZWxldGVkGAYgASgIEikKCHZlcnNpb25zGAcgAygLMhcudGVsaGEudjEuU291cmNlVmVyc2lvbiLlAQoNU291cmNlVmVyc2lvbhIPCgd2ZXJzaW9uGAEgASgEEg4KBmZvcm1hdBgCIAEoCRISCgpzaXplX2J5dGVzGAMgASgEEg4KBnNoYTI1NhgEIAEoCRIOCgZqb2JfaWQYBSABKAkSFAoMY3JlYXRlZF90aW1lGAYgASgEEhQKB3R4X3RpbWUYByABKARIAIgBARIPCgdkZWxldGVkGAggASgIEhIKCnRleHRfYnl0ZXMYCSABKAQSEQoJc2V0X2FzaWRlGAogASgEEg8KB2NoYW5nZXMYCyABKARCCgoIX3R4X3RpbWUiXQoUR2V0U291cmNlVGV4dFJlcXVlc3QSEQoJc291cmNlX2lkGAEgASgJEhYKDnNvdXJjZV92ZXJzaW9uGAIgASgEEg0KBXN0YXJ0GAMgASgEEgsKA2VuZBgEIAEoBCJhChVHZXRTb3VyY2VUZXh0UmVzcG9uc2USDAoEdGV4dBgBIAEoCRIXCgpuZXh0X3N0YXJ0GAIgASgESACIAQESEgoKdGV4dF9ieXRlcxgDIAEoBEINCgtfbmV4dF9zdGFydCJEChdHZXRTb3VyY2VDb250ZW50UmVxdWVzdBIRCglzb3VyY2VfaWQYASABKAkSFgoOc291cmNlX3ZlcnNpb24YAiABKAQiKwoYR2V0U291cmNlQ29udGVudFJlc3BvbnNlEg8KB2NvbnRlbnQYASABKAwiOQoTRGVsZXRlU291cmNlUmVxdWVzdBIRCglzb3VyY2VfaWQYASABKAkSDwoHY29uZmlybRgCIAEoCCImChREZWxldGVTb3VyY2VSZXNwb25zZRIOCgZqb2JfaWQYASABKAkiOQoTUnVuQ29ubmVjdG9yUmVxdWVzdBIMCgRuYW1lGAEgASgJEhQKDHBheWxvYWRfanNvbhgCIAEoDCI/ChRSdW5Db25uZWN0b3JSZXNwb25zZRIOCgZqb2JfaWQYASABKAkSFwoPYWxyZWFkeV9ydW5uaW5nGAIgASgIIncKGUxpc3RDbGFyaWZpY2F0aW9uc1JlcXVlc3QSKwoFc3RhdGUYASABKA4yHC50ZWxoYS52MS5DbGFyaWZpY2F0aW9uU3RhdGUSDQoFbGltaXQYAiABKA0SEwoGY3Vyc29yGAMgASgJSACIAQFCCQoHX2N1cnNvciKJAQoaTGlzdENsYXJpZmljYXRpb25zUmVzcG9uc2USLwoOY2xhcmlmaWNhdGlvbnMYASADKAsyFy50ZWxoYS52MS5DbGFyaWZpY2F0aW9uEhgKC25leHRfY3Vyc29yGAIgASgJSACIAQESEAoIcG9zaXRpb24YAyABKARCDgoMX25leHRfY3Vyc29yIpMCCg1DbGFyaWZpY2F0aW9uEgoKAmlkGAEgASgJEisKBXN0YXRlGAIgASgOMhwudGVsaGEudjEuQ2xhcmlmaWNhdGlvblN0YXRlEhAKCHF1ZXN0aW9uGAMgASgJEg8KB29wdGlvbnMYBCADKAkSDwoHcmFua2luZxgFIAMoCRIRCglzb3VyY2VfaWQYBiABKAkSEwoLc291cmNlX25hbWUYByABKAkSFgoOc291cmNlX3ZlcnNpb24YCCABKAQSEgoKbm9kZV9jb3VudBgJIAEoBBIaCg1jaG9zZW5fb3B0aW9uGAogASgNSACIAQESEwoLYW5zd2VyZWRfYnkYCyABKAlCEAoOX2Nob3Nlbl9vcHRpb24iNAoaV2F0Y2hDbGFyaWZpY2F0aW9uc1JlcXVlc3QSFgoOYWZ0ZXJfcG9zaXRpb24YASABKAQiXwobV2F0Y2hDbGFyaWZpY2F0aW9uc1Jlc3BvbnNlEhAKCHBvc2l0aW9uGAEgASgEEi4KDWNsYXJpZmljYXRpb24YAiABKAsyFy50ZWxoYS52MS5DbGFyaWZpY2F0aW9uIlAKHVJlc3BvbmRUb0NsYXJpZmljYXRpb25SZXF1ZXN0EgoKAmlkGAEgASgJEg4KBm9wdGlvbhgCIAEoDRITCgthbnN3ZXJlZF9ieRgDIAEoCSJxCh5SZXNwb25kVG9DbGFyaWZpY2F0aW9uUmVzcG9uc2USLgoNY2xhcmlmaWNhdGlvbhgBIAEoCzIXLnRlbGhhLnYxLkNsYXJpZmljYXRpb24SDgoGam9iX2lkGAIgASgJEg8KB3R4X3RpbWUYAyABKAQiTAoPUG9sbEpvYnNSZXF1ZXN0EhEKCXdvcmtlcl9pZBgBIAEoCRIPCgdmb3JtYXRzGAIgAygJEhUKDW1heF9pbl9mbGlnaHQYAyABKA0isAEKCkpvYlBheWxvYWQSDgoGam9iX2lkGAEgASgJEhEKCXRlbmFudF9pZBgCIAEoCRIXCg9vcmdhbml6YXRpb25faWQYAyABKAkSDAoEa2luZBgEIAEoCRIUCgxwYXlsb2FkX2pzb24YBSABKAwSFgoObGVhc2VfZGVhZGxpbmUYBiABKAQSEAoIYXR0ZW1wdHMYByABKA0SGAoQbGVhc2VfZ2VuZXJhdGlvbhgIIAEoBCKmAQoPSW5nZXN0aW9uUmVzdWx0Eg4KBmpvYl9pZBgBIAEoCRIPCgdzdWNjZXNzGAIgASgIEhMKC3Jlc3VsdF9qc29uGAMgASgMEhYKDmZhaWx1cmVfcmVhc29uGAQgASgJEhEKCXBlcm1hbmVudBgFIAEoCBIdChBsZWFzZV9nZW5lcmF0aW9uGAYgASgESACIAQFCEwoRX2xlYXNlX2dlbmVyYXRpb24iTAoOU3VibWl0UmVzcG9uc2USEAoIYWNjZXB0ZWQYASABKAgSEAoIbm9kZV9pZHMYAiADKAkSFgoObGVhc2VfZGVhZGxpbmUYAyABKAQiUQoQSGVhcnRiZWF0UmVxdWVzdBIRCgl3b3JrZXJfaWQYASABKAkSDwoHam9iX2lkcxgCIAMoCRIZChFsZWFzZV9nZW5lcmF0aW9ucxgDIAMoBCI9ChFIZWFydGJlYXRSZXNwb25zZRIQCghleHRlbmRlZBgBIAMoCRIWCg5sZWFzZV9kZWFkbGluZRgCIAEoBCJoChNGZXRjaENvbnRlbnRSZXF1ZXN0Eg4KBmpvYl9pZBgBIAEoCRIdChBsZWFzZV9nZW5lcmF0aW9uGAIgASgESACIAQESDQoFc3RhcnQYAyABKARCEwoRX2xlYXNlX2dlbmVyYXRpb24iJwoURmV0Y2hDb250ZW50UmVzcG9uc2USDwoHY29udGVudBgBIAEoDCKAAQoaU3VibWl0Q2xhcmlmaWNhdGlvblJlcXVlc3QSDgoGam9iX2lkGAEgASgJEh0KEGxlYXNlX2dlbmVyYXRpb24YAiABKARIAIgBARITCgZvcHRpb24YAyABKA1IAYgBAUITChFfbGVhc2VfZ2VuZXJhdGlvbkIJCgdfb3B0aW9uIi4KG1N1Ym1pdENsYXJpZmljYXRpb25SZXNwb25zZRIPCgd0eF90aW1lGAEgASgEIqMBChFQdXNoU291cmNlUmVxdWVzdBIOCgZqb2JfaWQYASABKAkSHQoQbGVhc2VfZ2VuZXJhdGlvbhgCIAEoBEgAiAEBEhMKC3NvdXJjZV9uYW1lGAMgASgJEg4KBmZvcm1hdBgEIAEoCRIUCgxvcHRpb25zX2pzb24YBSABKAwSDwoHY29udGVudBgGIAEoDEITChFfbGVhc2VfZ2VuZXJhdGlvbiJiChJQdXNoU291cmNlUmVzcG9uc2USDgoGam9iX2lkGAEgASgJEhEKCXNvdXJjZV9pZBgCIAEoCRIRCgl1bmNoYW5nZWQYAyABKAgSFgoOc291cmNlX3ZlcnNpb24YBCABKAQibgoTUmVtb3ZlU291cmNlUmVxdWVzdBIOCgZqb2JfaWQYASABKAkSHQoQbGVhc2VfZ2VuZXJhdGlvbhgCIAEoBEgAiAEBEhMKC3NvdXJjZV9uYW1lGAMgASgJQhMKEV9sZWFzZV9nZW5lcmF0aW9uIiYKFFJlbW92ZVNvdXJjZVJlc3BvbnNlEg4KBmpvYl9pZBgBIAEoCSIwChVEZXNjcmliZUxhYmVsc1JlcXVlc3QSFwoPY29vcmRpbmF0ZV9qc29uGAEgASgMIpUBChZEZXNjcmliZUxhYmVsc1Jlc3BvbnNlEioKBmxhYmVscxgBIAMoCzIaLnRlbGhhLnYxLkxhYmVsRGVzY3JpcHRpb24SNgoScmVsYXRpb25zaGlwX3R5cGVzGAIgAygLMhoudGVsaGEudjEuTGFiZWxEZXNjcmlwdGlvbhIXCg9jb29yZGluYXRlX2pzb24YAyABKAwidQoQTGFiZWxEZXNjcmlwdGlvbhIMCgRuYW1lGAEgASgJEg0KBWNvdW50GAIgASgEEioKBmZpZWxkcxgDIAMoCzIaLnRlbGhhLnYxLkZpZWxkRGVzY3JpcHRpb24SGAoQZmllbGRzX3RydW5jYXRlZBgEIAEoCCI+ChBGaWVsZERlc2NyaXB0aW9uEgwKBHBhdGgYASABKAkSDQoFdHlwZXMYAiADKAkSDQoFY291bnQYAyABKAQiZAoSQ3JlYXRlSW5kZXhSZXF1ZXN0Eg0KBWxhYmVsGAEgASgJEiEKBGtpbmQYAiABKA4yEy50ZWxoYS52MS5JbmRleEtpbmQSDgoGZmllbGRzGAMgAygJEgwKBG5hbWUYBCABKAkiRQoTQ3JlYXRlSW5kZXhSZXNwb25zZRIeCgVpbmRleBgBIAEoCzIPLnRlbGhhLnYxLkluZGV4Eg4KBmpvYl9pZBgCIAEoCSJ3CgVJbmRleBINCgVsYWJlbBgBIAEoCRIhCgRraW5kGAIgASgOMhMudGVsaGEudjEuSW5kZXhLaW5kEg4KBmZpZWxkcxgDIAMoCRIMCgRuYW1lGAQgASgJEg0KBXJlYWR5GAUgASgIEg8KB3BlbmRpbmcYBiABKAQiLwoQRHJvcEluZGV4UmVxdWVzdBINCgVsYWJlbBgBIAEoCRIMCgRuYW1lGAIgASgJIhMKEURyb3BJbmRleFJlc3BvbnNlIiMKEkxpc3RJbmRleGVzUmVxdWVzdBINCgVsYWJlbBgBIAEoCSI3ChNMaXN0SW5kZXhlc1Jlc3BvbnNlEiAKB2luZGV4ZXMYASADKAsyDy50ZWxoYS52MS5JbmRleCIlChNHZXRTY2hlbWFKb2JSZXF1ZXN0Eg4KBmpvYl9pZBgBIAEoCSIyChRHZXRTY2hlbWFKb2JSZXNwb25zZRIaCgNqb2IYASABKAsyDS50ZWxoYS52MS5Kb2IiPAoXQ291bnREZWFkTGV0dGVyc1JlcXVlc3QSEQoJc291cmNlX2lkGAEgASgJEg4KBmpvYl9pZBgCIAEoCSI+ChhDb3VudERlYWRMZXR0ZXJzUmVzcG9uc2USDQoFY291bnQYASABKAQSEwoLZmFpbGVkX2pvYnMYAiABKAQiPQoYU3RyZWFtRGVhZExldHRlcnNSZXF1ZXN0EhEKCXNvdXJjZV9pZBgBIAEoCRIOCgZqb2JfaWQYAiABKAkiRgoZU3RyZWFtRGVhZExldHRlcnNSZXNwb25zZRIpCgtkZWFkX2xldHRlchgBIAEoCzIULnRlbGhhLnYxLkRlYWRMZXR0ZXIi3gEKCkRlYWRMZXR0ZXISDgoGam9iX2lkGAEgASgJEhAKCGpvYl9raW5kGAIgASgJEg4KBnJlYXNvbhgDIAEoCRIRCgl3aG9sZV9qb2IYBCABKAgSEQoJc291cmNlX2lkGAUgASgJEhMKC3NvdXJjZV9uYW1lGAYgASgJEhYKDnNvdXJjZV92ZXJzaW9uGAcgASgEEgsKA2lkcxgIIAMoCRINCgVzdGFydBgJIAEoBBILCgNlbmQYCiABKAQSFAoMbG9jYXRvcl9qc29uGAsgASgMEgwKBHRleHQYDCABKAkiTQoXQ2xlYXJEZWFkTGV0dGVyc1JlcXVlc3QSEQoJc291cmNlX2lkGAEgASgJEg4KBmpvYl9pZBgCIAEoCRIPCgdjb25maXJtGAMgASgIIisKGENsZWFyRGVhZExldHRlcnNSZXNwb25zZRIPCgdjbGVhcmVkGAEgASgEIhYKFEdldFNlcnZlckluZm9SZXF1ZXN0IpkBCgpTZXJ2ZXJJbmZvEhYKDmRhZW1vbl92ZXJzaW9uGAEgASgJEhYKDnByb3RvY29sX21ham9yGAIgASgNEhYKDnByb3RvY29sX21pbm9yGAMgASgNEi4KCnN0YXJ0ZWRfYXQYBCABKAsyGi5nb29nbGUucHJvdG9idWYuVGltZXN0YW1wEhMKC2NvbmZpZ19wYXRoGAUgASgJIhgKFkdldENhcGFiaWxpdGllc1JlcXVlc3QiRQoXR2V0Q2FwYWJpbGl0aWVzUmVzcG9uc2USKgoMY2FwYWJpbGl0aWVzGAEgAygLMhQudGVsaGEudjEuQ2FwYWJpbGl0eSImCgpDYXBhYmlsaXR5EgoKAmlkGAEgASgJEgwKBG5hbWUYAiABKAkiFgoUR2V0QXV0aFNjaGVtZVJlcXVlc3QiNwoVR2V0QXV0aFNjaGVtZVJlc3BvbnNlEg4KBmhlYWRlchgBIAEoCRIOCgZzY2hlbWUYAiABKAkqmQEKCEpvYlN0YXRlEhkKFUpPQl9TVEFURV9VTlNQRUNJRklFRBAAEhQKEEpPQl9TVEFURV9RVUVVRUQQARIUChBKT0JfU1RBVEVfTEVBU0VEEAISFwoTSk9CX1NUQVRFX1NVQ0NFRURFRBADEhQKEEpPQl9TVEFURV9GQUlMRUQQBBIXChNKT0JfU1RBVEVfQ0FOQ0VMTEVEEAUqnAEKEkNsYXJpZmljYXRpb25TdGF0ZRIjCh9DTEFSSUZJQ0FUSU9OX1NUQVRFX1VOU1BFQ0lGSUVEEAASHAoYQ0xBUklGSUNBVElPTl9TVEFURV9PUEVOEAESIAocQ0xBUklGSUNBVElPTl9TVEFURV9BTlNXRVJFRBACEiEKHUNMQVJJRklDQVRJT05fU1RBVEVfV0lUSERSQVdOEAMqPQoJSW5kZXhLaW5kEhoKFklOREVYX0tJTkRfVU5TUEVDSUZJRUQQABIUChBJTkRFWF9LSU5EX1ZBTFVFEAEytQ0KD0FwcExheWVyU2VydmljZRJQCg1DcmVhdGVSZWNvcmRzEh4udGVsaGEudjEuQ3JlYXRlUmVjb3Jkc1JlcXVlc3QaHy50ZWxoYS52MS5DcmVhdGVSZWNvcmRzUmVzcG9uc2USTQoMVXBkYXRlUmVjb3JkEh0udGVsaGEudjEuVXBkYXRlUmVjb3JkUmVxdWVzdBoeLnRlbGhhLnYxLlVwZGF0ZVJlY29yZFJlc3BvbnNlEk0KDERlbGV0ZVJlY29yZBIdLnRlbGhhLnYxLkRlbGV0ZVJlY29yZFJlcXVlc3QaHi50ZWxoYS52MS5EZWxldGVSZWNvcmRSZXNwb25zZRJHCgpCYXRjaFdyaXRlEhsudGVsaGEudjEuQmF0Y2hXcml0ZVJlcXVlc3QaHC50ZWxoYS52MS5CYXRjaFdyaXRlUmVzcG9uc2USTAoKR2V0SGlzdG9yeRIbLnRlbGhhLnYxLkdldEhpc3RvcnlSZXF1ZXN0GhwudGVsaGEudjEuR2V0SGlzdG9yeVJlc3BvbnNlIgOQAgESPQoFUXVlcnkSFi50ZWxoYS52MS5RdWVyeVJlcXVlc3QaFy50ZWxoYS52MS5RdWVyeVJlc3BvbnNlIgOQAgESRgoIU25hcHNob3QSGS50ZWxoYS52MS5TbmFwc2hvdFJlcXVlc3QaGi50ZWxoYS52MS5TbmFwc2hvdFJlc3BvbnNlIgOQAgESQwoHQ29tcGFyZRIYLnRlbGhhLnYxLkNvbXBhcmVSZXF1ZXN0GhkudGVsaGEudjEuQ29tcGFyZVJlc3BvbnNlIgOQAgESQgoGSW5nZXN0EhcudGVsaGEudjEuSW5nZXN0UmVxdWVzdBoYLnRlbGhhLnYxLkluZ2VzdFJlc3BvbnNlIgOQAgIoARJACgZHZXRKb2ISFy50ZWxoYS52MS5HZXRKb2JSZXF1ZXN0GhgudGVsaGEudjEuR2V0Sm9iUmVzcG9uc2UiA5ACARJGCghMaXN0Sm9icxIZLnRlbGhhLnYxLkxpc3RKb2JzUmVxdWVzdBoaLnRlbGhhLnYxLkxpc3RKb2JzUmVzcG9uc2UiA5ACARJBCghSZXRyeUpvYhIZLnRlbGhhLnYxLlJldHJ5Sm9iUmVxdWVzdBoaLnRlbGhhLnYxLlJldHJ5Sm9iUmVzcG9uc2USSQoJQ2FuY2VsSm9iEhoudGVsaGEudjEuQ2FuY2VsSm9iUmVxdWVzdBobLnRlbGhhLnYxLkNhbmNlbEpvYlJlc3BvbnNlIgOQAgISTwoLTGlzdFNvdXJjZXMSHC50ZWxoYS52MS5MaXN0U291cmNlc1JlcXVlc3QaHS50ZWxoYS52MS5MaXN0U291cmNlc1Jlc3BvbnNlIgOQAgESVQoNR2V0U291cmNlVGV4dBIeLnRlbGhhLnYxLkdldFNvdXJjZVRleHRSZXF1ZXN0Gh8udGVsaGEudjEuR2V0U291cmNlVGV4dFJlc3BvbnNlIgOQAgESYAoQR2V0U291cmNlQ29udGVudBIhLnRlbGhhLnYxLkdldFNvdXJjZUNvbnRlbnRSZXF1ZXN0GiIudGVsaGEudjEuR2V0U291cmNlQ29udGVudFJlc3BvbnNlIgOQAgEwARJSCgxEZWxldGVTb3VyY2USHS50ZWxoYS52MS5EZWxldGVTb3VyY2VSZXF1ZXN0Gh4udGVsaGEudjEuRGVsZXRlU291cmNlUmVzcG9uc2UiA5ACAhJSCgxSdW5Db25uZWN0b3ISHS50ZWxoYS52MS5SdW5Db25uZWN0b3JSZXF1ZXN0Gh4udGVsaGEudjEuUnVuQ29ubmVjdG9yUmVzcG9uc2UiA5ACAhJkChJMaXN0Q2xhcmlmaWNhdGlvbnMSIy50ZWxoYS52MS5MaXN0Q2xhcmlmaWNhdGlvbnNSZXF1ZXN0GiQudGVsaGEudjEuTGlzdENsYXJpZmljYXRpb25zUmVzcG9uc2UiA5ACARJpChNXYXRjaENsYXJpZmljYXRpb25zEiQudGVsaGEudjEuV2F0Y2hDbGFyaWZpY2F0aW9uc1JlcXVlc3QaJS50ZWxoYS52MS5XYXRjaENsYXJpZmljYXRpb25zUmVzcG9uc2UiA5ACATABEnAKFlJlc3BvbmRUb0NsYXJpZmljYXRpb24SJy50ZWxoYS52MS5SZXNwb25kVG9DbGFyaWZpY2F0aW9uUmVxdWVzdBooLnRlbGhhLnYxLlJlc3BvbmRUb0NsYXJpZmljYXRpb25SZXNwb25zZSIDkAICMs8ECg1Xb3JrZXJTZXJ2aWNlEj0KCFBvbGxKb2JzEhkudGVsaGEudjEuUG9sbEpvYnNSZXF1ZXN0GhQudGVsaGEudjEuSm9iUGF5bG9hZDABElEKFVN1Ym1pdEluZ2VzdGlvblJlc3VsdBIZLnRlbGhhLnYxLkluZ2VzdGlvblJlc3VsdBoYLnRlbGhhLnYxLlN1Ym1pdFJlc3BvbnNlIgOQAgISSQoJSGVhcnRiZWF0EhoudGVsaGEudjEuSGVhcnRiZWF0UmVxdWVzdBobLnRlbGhhLnYxLkhlYXJ0YmVhdFJlc3BvbnNlIgOQAgISVAoMRmV0Y2hDb250ZW50Eh0udGVsaGEudjEuRmV0Y2hDb250ZW50UmVxdWVzdBoeLnRlbGhhLnYxLkZldGNoQ29udGVudFJlc3BvbnNlIgOQAgEwARJnChNTdWJtaXRDbGFyaWZpY2F0aW9uEiQudGVsaGEudjEuU3VibWl0Q2xhcmlmaWNhdGlvblJlcXVlc3QaJS50ZWxoYS52MS5TdWJtaXRDbGFyaWZpY2F0aW9uUmVzcG9uc2UiA5ACAhJOCgpQdXNoU291cmNlEhsudGVsaGEudjEuUHVzaFNvdXJjZVJlcXVlc3QaHC50ZWxoYS52MS5QdXNoU291cmNlUmVzcG9uc2UiA5ACAigBElIKDFJlbW92ZVNvdXJjZRIdLnRlbGhhLnYxLlJlbW92ZVNvdXJjZVJlcXVlc3QaHi50ZWxoYS52MS5SZW1vdmVTb3VyY2VSZXNwb25zZSIDkAICMs8FCg1TY2hlbWFTZXJ2aWNlElgKDkRlc2NyaWJlTGFiZWxzEh8udGVsaGEudjEuRGVzY3JpYmVMYWJlbHNSZXF1ZXN0GiAudGVsaGEudjEuRGVzY3JpYmVMYWJlbHNSZXNwb25zZSIDkAIBEk8KC0NyZWF0ZUluZGV4EhwudGVsaGEudjEuQ3JlYXRlSW5kZXhSZXF1ZXN0Gh0udGVsaGEudjEuQ3JlYXRlSW5kZXhSZXNwb25zZSIDkAICEkkKCURyb3BJbmRleBIaLnRlbGhhLnYxLkRyb3BJbmRleFJlcXVlc3QaGy50ZWxoYS52MS5Ecm9wSW5kZXhSZXNwb25zZSIDkAICEk8KC0xpc3RJbmRleGVzEhwudGVsaGEudjEuTGlzdEluZGV4ZXNSZXF1ZXN0Gh0udGVsaGEudjEuTGlzdEluZGV4ZXNSZXNwb25zZSIDkAIBElIKDEdldFNjaGVtYUpvYhIdLnRlbGhhLnYxLkdldFNjaGVtYUpvYlJlcXVlc3QaHi50ZWxoYS52MS5HZXRTY2hlbWFKb2JSZXNwb25zZSIDkAIBEl4KEENvdW50RGVhZExldHRlcnMSIS50ZWxoYS52MS5Db3VudERlYWRMZXR0ZXJzUmVxdWVzdBoiLnRlbGhhLnYxLkNvdW50RGVhZExldHRlcnNSZXNwb25zZSIDkAIBEmMKEVN0cmVhbURlYWRMZXR0ZXJzEiIudGVsaGEudjEuU3RyZWFtRGVhZExldHRlcnNSZXF1ZXN0GiMudGVsaGEudjEuU3RyZWFtRGVhZExldHRlcnNSZXNwb25zZSIDkAIBMAESXgoQQ2xlYXJEZWFkTGV0dGVycxIhLnRlbGhhLnYxLkNsZWFyRGVhZExldHRlcnNSZXF1ZXN0GiIudGVsaGEudjEuQ2xlYXJEZWFkTGV0dGVyc1Jlc3BvbnNlIgOQAgIyjQIKC0luZm9TZXJ2aWNlEkoKDUdldFNlcnZlckluZm8SHi50ZWxoYS52MS5HZXRTZXJ2ZXJJbmZvUmVxdWVzdBoULnRlbGhhLnYxLlNlcnZlckluZm8iA5ACARJbCg9HZXRDYXBhYmlsaXRpZXMSIC50ZWxoYS52MS5HZXRDYXBhYmlsaXRpZXNSZXF1ZXN0GiEudGVsaGEudjEuR2V0Q2FwYWJpbGl0aWVzUmVzcG9uc2UiA5ACARJVCg1HZXRBdXRoU2NoZW1lEh4udGVsaGEudjEuR2V0QXV0aFNjaGVtZVJlcXVlc3QaHy50ZWxoYS52MS5HZXRBdXRoU2NoZW1lUmVzcG9uc2UiA5ACAWIGcHJvdG8z", [file_google_protobuf_timestamp]);
/**
 * Describes the message telha.v1.CreateRecordsRequest.
 * Use `create(CreateRecordsRequestSchema)` to create a new message.
 */
export const CreateRecordsRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 0);
/**
 * Describes the message telha.v1.RecordInput.
 * Use `create(RecordInputSchema)` to create a new message.
 */
export const RecordInputSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 1);
/**
 * Describes the message telha.v1.Interval.
 * Use `create(IntervalSchema)` to create a new message.
 */
export const IntervalSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 2);
/**
 * Describes the message telha.v1.RelationshipInput.
 * Use `create(RelationshipInputSchema)` to create a new message.
 */
export const RelationshipInputSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 3);
/**
 * Describes the message telha.v1.CreateRecordsResponse.
 * Use `create(CreateRecordsResponseSchema)` to create a new message.
 */
export const CreateRecordsResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 4);
/**
 * Describes the message telha.v1.UpdateRecordRequest.
 * Use `create(UpdateRecordRequestSchema)` to create a new message.
 */
export const UpdateRecordRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 5);
/**
 * Describes the message telha.v1.UpdateRecordResponse.
 * Use `create(UpdateRecordResponseSchema)` to create a new message.
 */
export const UpdateRecordResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 6);
/**
 * Describes the message telha.v1.RecordVersion.
 * Use `create(RecordVersionSchema)` to create a new message.
 */
export const RecordVersionSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 7);
/**
 * Describes the message telha.v1.Provenance.
 * Use `create(ProvenanceSchema)` to create a new message.
 */
export const ProvenanceSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 8);
/**
 * Describes the message telha.v1.DeleteRecordRequest.
 * Use `create(DeleteRecordRequestSchema)` to create a new message.
 */
export const DeleteRecordRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 9);
/**
 * Describes the message telha.v1.DeleteRecordResponse.
 * Use `create(DeleteRecordResponseSchema)` to create a new message.
 */
export const DeleteRecordResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 10);
/**
 * Describes the message telha.v1.BatchWriteRequest.
 * Use `create(BatchWriteRequestSchema)` to create a new message.
 */
export const BatchWriteRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 11);
/**
 * Describes the message telha.v1.RelationshipStandalone.
 * Use `create(RelationshipStandaloneSchema)` to create a new message.
 */
export const RelationshipStandaloneSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 12);
/**
 * Describes the message telha.v1.BatchWriteResponse.
 * Use `create(BatchWriteResponseSchema)` to create a new message.
 */
export const BatchWriteResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 13);
/**
 * Describes the message telha.v1.GetHistoryRequest.
 * Use `create(GetHistoryRequestSchema)` to create a new message.
 */
export const GetHistoryRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 14);
/**
 * Describes the message telha.v1.GetHistoryResponse.
 * Use `create(GetHistoryResponseSchema)` to create a new message.
 */
export const GetHistoryResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 15);
/**
 * Describes the message telha.v1.RelationshipVersion.
 * Use `create(RelationshipVersionSchema)` to create a new message.
 */
export const RelationshipVersionSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 16);
/**
 * Describes the message telha.v1.QueryRequest.
 * Use `create(QueryRequestSchema)` to create a new message.
 */
export const QueryRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 17);
/**
 * Describes the message telha.v1.QueryResponse.
 * Use `create(QueryResponseSchema)` to create a new message.
 */
export const QueryResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 18);
/**
 * Describes the message telha.v1.RelatedGroup.
 * Use `create(RelatedGroupSchema)` to create a new message.
 */
export const RelatedGroupSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 19);
/**
 * Describes the message telha.v1.ExecStats.
 * Use `create(ExecStatsSchema)` to create a new message.
 */
export const ExecStatsSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 20);
/**
 * Describes the message telha.v1.SnapshotRequest.
 * Use `create(SnapshotRequestSchema)` to create a new message.
 */
export const SnapshotRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 21);
/**
 * Describes the message telha.v1.SnapshotResponse.
 * Use `create(SnapshotResponseSchema)` to create a new message.
 */
export const SnapshotResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 22);
/**
 * Describes the message telha.v1.CompareRequest.
 * Use `create(CompareRequestSchema)` to create a new message.
 */
export const CompareRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 23);
/**
 * Describes the message telha.v1.CompareResponse.
 * Use `create(CompareResponseSchema)` to create a new message.
 */
export const CompareResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 24);
/**
 * Describes the message telha.v1.IngestRequest.
 * Use `create(IngestRequestSchema)` to create a new message.
 */
export const IngestRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 25);
/**
 * Describes the message telha.v1.IngestResponse.
 * Use `create(IngestResponseSchema)` to create a new message.
 */
export const IngestResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 26);
/**
 * Describes the message telha.v1.GetJobRequest.
 * Use `create(GetJobRequestSchema)` to create a new message.
 */
export const GetJobRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 27);
/**
 * Describes the message telha.v1.GetJobResponse.
 * Use `create(GetJobResponseSchema)` to create a new message.
 */
export const GetJobResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 28);
/**
 * Describes the message telha.v1.Job.
 * Use `create(JobSchema)` to create a new message.
 */
export const JobSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 29);
/**
 * Describes the message telha.v1.ListJobsRequest.
 * Use `create(ListJobsRequestSchema)` to create a new message.
 */
export const ListJobsRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 30);
/**
 * Describes the message telha.v1.ListJobsResponse.
 * Use `create(ListJobsResponseSchema)` to create a new message.
 */
export const ListJobsResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 31);
/**
 * Describes the message telha.v1.RetryJobRequest.
 * Use `create(RetryJobRequestSchema)` to create a new message.
 */
export const RetryJobRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 32);
/**
 * Describes the message telha.v1.RetryJobResponse.
 * Use `create(RetryJobResponseSchema)` to create a new message.
 */
export const RetryJobResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 33);
/**
 * Describes the message telha.v1.CancelJobRequest.
 * Use `create(CancelJobRequestSchema)` to create a new message.
 */
export const CancelJobRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 34);
/**
 * Describes the message telha.v1.CancelJobResponse.
 * Use `create(CancelJobResponseSchema)` to create a new message.
 */
export const CancelJobResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 35);
/**
 * Describes the message telha.v1.ListSourcesRequest.
 * Use `create(ListSourcesRequestSchema)` to create a new message.
 */
export const ListSourcesRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 36);
/**
 * Describes the message telha.v1.ListSourcesResponse.
 * Use `create(ListSourcesResponseSchema)` to create a new message.
 */
export const ListSourcesResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 37);
/**
 * Describes the message telha.v1.Source.
 * Use `create(SourceSchema)` to create a new message.
 */
export const SourceSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 38);
/**
 * Describes the message telha.v1.SourceVersion.
 * Use `create(SourceVersionSchema)` to create a new message.
 */
export const SourceVersionSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 39);
/**
 * Describes the message telha.v1.GetSourceTextRequest.
 * Use `create(GetSourceTextRequestSchema)` to create a new message.
 */
export const GetSourceTextRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 40);
/**
 * Describes the message telha.v1.GetSourceTextResponse.
 * Use `create(GetSourceTextResponseSchema)` to create a new message.
 */
export const GetSourceTextResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 41);
/**
 * Describes the message telha.v1.GetSourceContentRequest.
 * Use `create(GetSourceContentRequestSchema)` to create a new message.
 */
export const GetSourceContentRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 42);
/**
 * Describes the message telha.v1.GetSourceContentResponse.
 * Use `create(GetSourceContentResponseSchema)` to create a new message.
 */
export const GetSourceContentResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 43);
/**
 * Describes the message telha.v1.DeleteSourceRequest.
 * Use `create(DeleteSourceRequestSchema)` to create a new message.
 */
export const DeleteSourceRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 44);
/**
 * Describes the message telha.v1.DeleteSourceResponse.
 * Use `create(DeleteSourceResponseSchema)` to create a new message.
 */
export const DeleteSourceResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 45);
/**
 * Describes the message telha.v1.RunConnectorRequest.
 * Use `create(RunConnectorRequestSchema)` to create a new message.
 */
export const RunConnectorRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 46);
/**
 * Describes the message telha.v1.RunConnectorResponse.
 * Use `create(RunConnectorResponseSchema)` to create a new message.
 */
export const RunConnectorResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 47);
/**
 * Describes the message telha.v1.ListClarificationsRequest.
 * Use `create(ListClarificationsRequestSchema)` to create a new message.
 */
export const ListClarificationsRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 48);
/**
 * Describes the message telha.v1.ListClarificationsResponse.
 * Use `create(ListClarificationsResponseSchema)` to create a new message.
 */
export const ListClarificationsResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 49);
/**
 * Describes the message telha.v1.Clarification.
 * Use `create(ClarificationSchema)` to create a new message.
 */
export const ClarificationSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 50);
/**
 * Describes the message telha.v1.WatchClarificationsRequest.
 * Use `create(WatchClarificationsRequestSchema)` to create a new message.
 */
export const WatchClarificationsRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 51);
/**
 * Describes the message telha.v1.WatchClarificationsResponse.
 * Use `create(WatchClarificationsResponseSchema)` to create a new message.
 */
export const WatchClarificationsResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 52);
/**
 * Describes the message telha.v1.RespondToClarificationRequest.
 * Use `create(RespondToClarificationRequestSchema)` to create a new message.
 */
export const RespondToClarificationRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 53);
/**
 * Describes the message telha.v1.RespondToClarificationResponse.
 * Use `create(RespondToClarificationResponseSchema)` to create a new message.
 */
export const RespondToClarificationResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 54);
/**
 * Describes the message telha.v1.PollJobsRequest.
 * Use `create(PollJobsRequestSchema)` to create a new message.
 */
export const PollJobsRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 55);
/**
 * Describes the message telha.v1.JobPayload.
 * Use `create(JobPayloadSchema)` to create a new message.
 */
export const JobPayloadSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 56);
/**
 * Describes the message telha.v1.IngestionResult.
 * Use `create(IngestionResultSchema)` to create a new message.
 */
export const IngestionResultSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 57);
/**
 * Describes the message telha.v1.SubmitResponse.
 * Use `create(SubmitResponseSchema)` to create a new message.
 */
export const SubmitResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 58);
/**
 * Describes the message telha.v1.HeartbeatRequest.
 * Use `create(HeartbeatRequestSchema)` to create a new message.
 */
export const HeartbeatRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 59);
/**
 * Describes the message telha.v1.HeartbeatResponse.
 * Use `create(HeartbeatResponseSchema)` to create a new message.
 */
export const HeartbeatResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 60);
/**
 * Describes the message telha.v1.FetchContentRequest.
 * Use `create(FetchContentRequestSchema)` to create a new message.
 */
export const FetchContentRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 61);
/**
 * Describes the message telha.v1.FetchContentResponse.
 * Use `create(FetchContentResponseSchema)` to create a new message.
 */
export const FetchContentResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 62);
/**
 * Describes the message telha.v1.SubmitClarificationRequest.
 * Use `create(SubmitClarificationRequestSchema)` to create a new message.
 */
export const SubmitClarificationRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 63);
/**
 * Describes the message telha.v1.SubmitClarificationResponse.
 * Use `create(SubmitClarificationResponseSchema)` to create a new message.
 */
export const SubmitClarificationResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 64);
/**
 * Describes the message telha.v1.PushSourceRequest.
 * Use `create(PushSourceRequestSchema)` to create a new message.
 */
export const PushSourceRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 65);
/**
 * Describes the message telha.v1.PushSourceResponse.
 * Use `create(PushSourceResponseSchema)` to create a new message.
 */
export const PushSourceResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 66);
/**
 * Describes the message telha.v1.RemoveSourceRequest.
 * Use `create(RemoveSourceRequestSchema)` to create a new message.
 */
export const RemoveSourceRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 67);
/**
 * Describes the message telha.v1.RemoveSourceResponse.
 * Use `create(RemoveSourceResponseSchema)` to create a new message.
 */
export const RemoveSourceResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 68);
/**
 * Describes the message telha.v1.DescribeLabelsRequest.
 * Use `create(DescribeLabelsRequestSchema)` to create a new message.
 */
export const DescribeLabelsRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 69);
/**
 * Describes the message telha.v1.DescribeLabelsResponse.
 * Use `create(DescribeLabelsResponseSchema)` to create a new message.
 */
export const DescribeLabelsResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 70);
/**
 * Describes the message telha.v1.LabelDescription.
 * Use `create(LabelDescriptionSchema)` to create a new message.
 */
export const LabelDescriptionSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 71);
/**
 * Describes the message telha.v1.FieldDescription.
 * Use `create(FieldDescriptionSchema)` to create a new message.
 */
export const FieldDescriptionSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 72);
/**
 * Describes the message telha.v1.CreateIndexRequest.
 * Use `create(CreateIndexRequestSchema)` to create a new message.
 */
export const CreateIndexRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 73);
/**
 * Describes the message telha.v1.CreateIndexResponse.
 * Use `create(CreateIndexResponseSchema)` to create a new message.
 */
export const CreateIndexResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 74);
/**
 * Describes the message telha.v1.Index.
 * Use `create(IndexSchema)` to create a new message.
 */
export const IndexSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 75);
/**
 * Describes the message telha.v1.DropIndexRequest.
 * Use `create(DropIndexRequestSchema)` to create a new message.
 */
export const DropIndexRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 76);
/**
 * Describes the message telha.v1.DropIndexResponse.
 * Use `create(DropIndexResponseSchema)` to create a new message.
 */
export const DropIndexResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 77);
/**
 * Describes the message telha.v1.ListIndexesRequest.
 * Use `create(ListIndexesRequestSchema)` to create a new message.
 */
export const ListIndexesRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 78);
/**
 * Describes the message telha.v1.ListIndexesResponse.
 * Use `create(ListIndexesResponseSchema)` to create a new message.
 */
export const ListIndexesResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 79);
/**
 * Describes the message telha.v1.GetSchemaJobRequest.
 * Use `create(GetSchemaJobRequestSchema)` to create a new message.
 */
export const GetSchemaJobRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 80);
/**
 * Describes the message telha.v1.GetSchemaJobResponse.
 * Use `create(GetSchemaJobResponseSchema)` to create a new message.
 */
export const GetSchemaJobResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 81);
/**
 * Describes the message telha.v1.CountDeadLettersRequest.
 * Use `create(CountDeadLettersRequestSchema)` to create a new message.
 */
export const CountDeadLettersRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 82);
/**
 * Describes the message telha.v1.CountDeadLettersResponse.
 * Use `create(CountDeadLettersResponseSchema)` to create a new message.
 */
export const CountDeadLettersResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 83);
/**
 * Describes the message telha.v1.StreamDeadLettersRequest.
 * Use `create(StreamDeadLettersRequestSchema)` to create a new message.
 */
export const StreamDeadLettersRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 84);
/**
 * Describes the message telha.v1.StreamDeadLettersResponse.
 * Use `create(StreamDeadLettersResponseSchema)` to create a new message.
 */
export const StreamDeadLettersResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 85);
/**
 * Describes the message telha.v1.DeadLetter.
 * Use `create(DeadLetterSchema)` to create a new message.
 */
export const DeadLetterSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 86);
/**
 * Describes the message telha.v1.ClearDeadLettersRequest.
 * Use `create(ClearDeadLettersRequestSchema)` to create a new message.
 */
export const ClearDeadLettersRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 87);
/**
 * Describes the message telha.v1.ClearDeadLettersResponse.
 * Use `create(ClearDeadLettersResponseSchema)` to create a new message.
 */
export const ClearDeadLettersResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 88);
/**
 * Describes the message telha.v1.GetServerInfoRequest.
 * Use `create(GetServerInfoRequestSchema)` to create a new message.
 */
export const GetServerInfoRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 89);
/**
 * Describes the message telha.v1.ServerInfo.
 * Use `create(ServerInfoSchema)` to create a new message.
 */
export const ServerInfoSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 90);
/**
 * Describes the message telha.v1.GetCapabilitiesRequest.
 * Use `create(GetCapabilitiesRequestSchema)` to create a new message.
 */
export const GetCapabilitiesRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 91);
/**
 * Describes the message telha.v1.GetCapabilitiesResponse.
 * Use `create(GetCapabilitiesResponseSchema)` to create a new message.
 */
export const GetCapabilitiesResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 92);
/**
 * Describes the message telha.v1.Capability.
 * Use `create(CapabilitySchema)` to create a new message.
 */
export const CapabilitySchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 93);
/**
 * Describes the message telha.v1.GetAuthSchemeRequest.
 * Use `create(GetAuthSchemeRequestSchema)` to create a new message.
 */
export const GetAuthSchemeRequestSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 94);
/**
 * Describes the message telha.v1.GetAuthSchemeResponse.
 * Use `create(GetAuthSchemeResponseSchema)` to create a new message.
 */
export const GetAuthSchemeResponseSchema = /*@__PURE__*/ messageDesc(file_telha_v1_telha, 95);
/**
 * Where a job stands.
 *
 * @generated from enum telha.v1.JobState
 */
export var JobState;
(function (JobState) {
    /**
     * In a filter, any state.
     *
     * @generated from enum value: JOB_STATE_UNSPECIFIED = 0;
     */
    JobState[JobState["UNSPECIFIED"] = 0] = "UNSPECIFIED";
    /**
     * Waiting for a worker, for a delay to pass, or for an earlier job of its source.
     *
     * @generated from enum value: JOB_STATE_QUEUED = 1;
     */
    JobState[JobState["QUEUED"] = 1] = "QUEUED";
    /**
     * A worker, or the server itself, is at work on it.
     *
     * @generated from enum value: JOB_STATE_LEASED = 2;
     */
    JobState[JobState["LEASED"] = 2] = "LEASED";
    /**
     * Done, and its data is visible.
     *
     * @generated from enum value: JOB_STATE_SUCCEEDED = 3;
     */
    JobState[JobState["SUCCEEDED"] = 3] = "SUCCEEDED";
    /**
     * Out of attempts, or refused for good. It stays until it is retried or cleared from dead letters.
     *
     * @generated from enum value: JOB_STATE_FAILED = 4;
     */
    JobState[JobState["FAILED"] = 4] = "FAILED";
    /**
     * Stopped by CancelJob, or no longer needed.
     *
     * @generated from enum value: JOB_STATE_CANCELLED = 5;
     */
    JobState[JobState["CANCELLED"] = 5] = "CANCELLED";
})(JobState || (JobState = {}));
/**
 * Describes the enum telha.v1.JobState.
 */
export const JobStateSchema = /*@__PURE__*/ enumDesc(file_telha_v1_telha, 0);
/**
 * Where a question stands.
 *
 * @generated from enum telha.v1.ClarificationState
 */
export var ClarificationState;
(function (ClarificationState) {
    /**
     * In a filter, any state.
     *
     * @generated from enum value: CLARIFICATION_STATE_UNSPECIFIED = 0;
     */
    ClarificationState[ClarificationState["UNSPECIFIED"] = 0] = "UNSPECIFIED";
    /**
     * Its records carry a guess.
     *
     * @generated from enum value: CLARIFICATION_STATE_OPEN = 1;
     */
    ClarificationState[ClarificationState["OPEN"] = 1] = "OPEN";
    /**
     * The first answer has been taken.
     *
     * @generated from enum value: CLARIFICATION_STATE_ANSWERED = 2;
     */
    ClarificationState[ClarificationState["ANSWERED"] = 2] = "ANSWERED";
    /**
     * A later version of the source took the place of the one that asked.
     *
     * @generated from enum value: CLARIFICATION_STATE_WITHDRAWN = 3;
     */
    ClarificationState[ClarificationState["WITHDRAWN"] = 3] = "WITHDRAWN";
})(ClarificationState || (ClarificationState = {}));
/**
 * Describes the enum telha.v1.ClarificationState.
 */
export const ClarificationStateSchema = /*@__PURE__*/ enumDesc(file_telha_v1_telha, 1);
/**
 * What an index serves.
 *
 * @generated from enum telha.v1.IndexKind
 */
export var IndexKind;
(function (IndexKind) {
    /**
     * In a request, the same as a value index.
     *
     * @generated from enum value: INDEX_KIND_UNSPECIFIED = 0;
     */
    IndexKind[IndexKind["UNSPECIFIED"] = 0] = "UNSPECIFIED";
    /**
     * Equality, `$in`, ranges and order on its fields.
     *
     * @generated from enum value: INDEX_KIND_VALUE = 1;
     */
    IndexKind[IndexKind["VALUE"] = 1] = "VALUE";
})(IndexKind || (IndexKind = {}));
/**
 * Describes the enum telha.v1.IndexKind.
 */
export const IndexKindSchema = /*@__PURE__*/ enumDesc(file_telha_v1_telha, 2);
/**
 * Reads and writes the records of one tenant: the one that the call's token names.
 *
 * The token travels as `x-telha-token`, or as `authorization: Bearer <token>`. A unary call must have a
 * deadline. Each write call is atomic, is on disk when it is acknowledged, and is seen by the next read.
 *
 * Times are microseconds since 1970-01-01 UTC. An id is a UUID; wherever one is accepted, text with a
 * slash inside, such as `Airport/FRA`, stands for the version 5 UUID of `telha:Airport/FRA` in the URL
 * namespace. A field named `*_json` holds UTF-8 JSON.
 *
 * @generated from service telha.v1.AppLayerService
 */
export const AppLayerService = /*@__PURE__*/ serviceDesc(file_telha_v1_telha, 0);
/**
 * Leases jobs to workers and takes their results. It accepts messages of up to 64 MiB.
 *
 * The token's audience alone decides what may be leased: `worker` takes every tenant's `ingest:` jobs,
 * `clarify` every tenant's `clarify:` jobs, and `connector` its own tenant's `sync:<worker id>` jobs. A call
 * about a job that is not leased to the caller is ABORTED and changes nothing.
 *
 * @generated from service telha.v1.WorkerService
 */
export const WorkerService = /*@__PURE__*/ serviceDesc(file_telha_v1_telha, 1);
/**
 * Describes and manages the shape of one tenant's data.
 *
 * An `app` token may use the calls that read. On the others it is PERMISSION_DENIED.
 *
 * @generated from service telha.v1.SchemaService
 */
export const SchemaService = /*@__PURE__*/ serviceDesc(file_telha_v1_telha, 2);
/**
 * Tells a client what it is talking to.
 *
 * @generated from service telha.v1.InfoService
 */
export const InfoService = /*@__PURE__*/ serviceDesc(file_telha_v1_telha, 3);
