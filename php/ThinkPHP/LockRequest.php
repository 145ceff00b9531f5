<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Locks;
use Baton\Support\BadRequest;
use Baton\Support\RequestValues;
use Baton\Support\RouteLock;
use think\App;
use think\exception\HttpException;
use think\Request;

/** Route middleware: `->middleware('baton', 'pay:{order}')`, then optionally the seconds to wait and 409 or 429. */
final class LockRequest extends RouteLock
{
    public function __construct(private readonly App $app)
    {
    }

    /** @param \Closure(Request): mixed $next */
    public function handle(
        Request $request,
        \Closure $next,
        string $pattern = '',
        float|string|null $wait = null,
        int|string $status = 409,
    ): mixed {
        // Not injected, since ThinkPHP keeps this object and a test may put a fake in place later.
        $locks = $this->app->make(Locks::class);
        $name = $request->method() . ' /' . ltrim((string) $request->rule()?->getRule(), '/');
        $rest = static fn (): mixed => $next($request);
        $key = (string) $this->app->config->get('baton.user', 'user_id');
        $values = new RequestValues(
            $request->route(),
            fn (): mixed => $request->middleware($key) ?? $this->app->session->get($key),
            static fn (): array => [(array) $request->param(false), (array) $request->get(false)],
        );
        return $this->run($locks, $name, $pattern, $values, $wait, $status, $rest);
    }

    protected function refusal(int $status, \RuntimeException $cause): \Throwable
    {
        return Middleware::exception($status, $cause);
    }

    protected function rejection(BadRequest $bad): \Throwable
    {
        return new HttpException((int) $bad->getCode(), $bad->getMessage());
    }
}
