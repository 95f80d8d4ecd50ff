<?php

declare(strict_types=1);

namespace LambdaJobs;

use Closure;
use Illuminate\Http\JsonResponse;
use Illuminate\Http\Request;
use Symfony\Component\HttpFoundation\Response;

/** Refuses a request that is unsigned or stale, before anything is unserialized. */
final class Signature
{
    private const MOST_SKEW_SECONDS = 300;

    /** Signed in this order, each followed by a newline, and then any purpose and the body. */
    private const SIGNED = [
        'X-Lambda-Jobs-Time',
        'X-Lambda-Jobs-Tries',
        'X-Lambda-Jobs-Renewed',
        'X-Aws-Sqsd-Queue',
        'X-Aws-Sqsd-Msgid',
        'X-Aws-Sqsd-Receive-Count',
        'X-Aws-Sqsd-First-Received-At',
        'X-Aws-Sqsd-Taskname',
    ];

    public function handle(Request $request, Closure $next): Response
    {
        $secret = trim((string) config('lambda-jobs.secret'));
        $lines = array_map(fn (string $name): string => $request->header($name)."\n", self::SIGNED);
        $purpose = $request->header('X-Lambda-Jobs-Purpose');
        $expected = hash_hmac('sha256', implode('', $lines).($purpose === null ? '' : "$purpose\n").$request->getContent(), $secret);
        $isSigned = $secret !== '' && hash_equals($expected, (string) $request->header('X-Lambda-Jobs-Signature'));
        $isFresh = abs(time() - (int) $request->header('X-Lambda-Jobs-Time')) <= self::MOST_SKEW_SECONDS;

        return $isSigned && $isFresh ? $next($request) : new JsonResponse(['error' => 'unsigned or stale'], 401);
    }
}
