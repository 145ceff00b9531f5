<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Locks;
use Baton\Support\RouteLock;
use Illuminate\Http\Request;
use Illuminate\Routing\Route;
use Symfony\Component\HttpKernel\Exception\HttpException;

/** Route middleware: `baton:pay:{order}`, or `baton:pay:{order},5,429` to wait 5 s and then answer 429. */
final class LockRequest extends RouteLock
{
    public function __construct(private readonly Locks $locks)
    {
    }

    /** @param \Closure(Request): mixed $next */
    public function handle(
        Request $request,
        \Closure $next,
        string $pattern = '',
        string $wait = '0',
        string $status = '409',
    ): mixed {
        $route = $request->route();
        $parameters = $route instanceof Route ? $route->originalParameters() : [];
        return $this->run($this->locks, $pattern, $parameters, $wait, $status, static fn (): mixed => $next($request));
    }

    protected function refusal(int $status, \RuntimeException $cause): \Throwable
    {
        return new HttpException($status, self::MESSAGE, $cause, self::HEADERS);
    }
}
